# A feature and its documentation, side by side. Copy it, and change the agent and the paths:
#   gatework run pipelines/feature.yaml --objective "Export invoices as CSV"
agents:
  coder: {run: ./tools/agent.sh}
defaults: {agent: coder}

nodes:
  code:
    task: Implement the objective, so that the tests pass.
    owns: src
    contract: contracts/pytest.yaml
  docs:
    task: Describe the objective for users.
    owns: [README.md, docs]
    inputs: []
    approval: true
    contract:
      checks: test -s README.md
