# Any objective: a lead cuts it into nodes, and you approve the plan before they start.
#   gatework run pipelines/delegate.yaml --objective "Export invoices as CSV"
budget: {usd: 20}
defaults: {agent: claude}

nodes:
  all:
    task: Reach the objective, with tests for what is new.
    delegate: true
    approval: true # of the plan, and then of the finished work
    owns: "**"
    contract: contracts/pytest.yaml
