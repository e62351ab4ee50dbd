# A feature and its documentation, side by side.
#   gatework run pipelines/feature.yaml --objective "Export invoices as CSV"
agents:
  coder: {use: claude}
defaults: {agent: coder}

nodes:
  code:
    task: Implement the objective, with tests that show it.
    owns: [src, tests, requirements.txt]
    contract: contracts/pytest.yaml
  docs:
    task: Describe the objective for users.
    owns: docs
    inputs: []
    approval: true # no check can tell good prose, so a person does
    contract:
      checks: test -n "$(find docs -name '*.md' -size +0)"
