# This is a first pipeline. Run it with your own objective:
#   gatework run pipelines/change.yaml --objective "Export invoices as CSV"
objective: Find one behaviour that no test covers, and add a test for it.
budget: {calls: 6}
DEFAULTS

nodes:
  change:
    task: Reach the objective, with tests that show it. All other tests must still pass.
    owns: "**" # If you narrow this, nodes that own other files can work at the same time.
    # approval: true
  # docs:
  #   task: Describe the change for users.
  #   needs: change
  #   owns: docs
