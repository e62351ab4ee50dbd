# One agent writes tests that fail. Another, which can't touch them, makes them pass.
#   gatework run pipelines/test-first.yaml --objective "Totals are rounded to whole cents"
agents:
  coder: {use: claude}
defaults: {agent: coder}

nodes:
  tests:
    task: Write tests of the objective. Import inside each test, so that it fails rather than errs.
    owns: tests/test_new.py
    approval: true
    contract:
      sandbox:
        build: sandbox/python.Dockerfile
        prepare: {run: pip install --user -r requirements.txt, inputs: requirements.txt}
      checks:
        - {name: new tests, run: python -m pytest tests/test_new.py --junitxml=report.xml, junit: report.xml, expect: fail, blame: code}
  code:
    task: Make the new tests pass.
    needs: tests
    owns: src
    contract: contracts/pytest.yaml
