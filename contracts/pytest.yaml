# Python: the whole suite passes, and nothing that steers pytest was changed to make it so.
intent: The whole test suite passes.
protect: [tests, "**/conftest.py", "**/sitecustomize.py", pytest.ini, tox.ini, setup.cfg, pyproject.toml]
sandbox:
  build: sandbox/python.Dockerfile
  prepare: {run: pip install --user -r requirements.txt, inputs: requirements.txt}
checks:
  - name: tests
    run: python -m pytest -q --junitxml=report.xml
    junit: report.xml
