# A fix for a bug that a committed test already shows. If that test passes, no agent is paid.
#   gatework run pipelines/bug-fix.yaml --set test=tests/test_login.py::test_expired
params: {test: tests}
agents:
  coder: {use: claude}

nodes:
  fix:
    agent: coder
    task: Find out why ${{ params.test }} fails, and mend the cause with the smallest change.
    owns: src
    contract:
      sandbox:
        build: sandbox/python.Dockerfile
        prepare: {run: pip install --user -r requirements.txt, inputs: requirements.txt}
      checks:
        - {name: the bug, run: python -m pytest "$GATEWORK_PARAM_TEST" --junitxml=report.xml, junit: report.xml, fails_before: true}

assembly:
  contract: contracts/pytest.yaml
