# A first pipeline:
#   gatework run pipelines/change.yaml --objective "Export invoices as CSV"
objective: Find one behaviour that no test covers, and add a test for it.
budget: {calls: 6}
DEFAULTS

nodes:
  change:
    task: Reach the objective, with tests that show it. All other tests must still pass.
    owns: "**" # narrow this, and nodes that own other files work side by side
    # approval: true
  # docs:
  #   task: Describe the change for users.
  #   needs: change
  #   owns: docs
