intent: The whole test suite passes, and nothing that steers pytest was changed to make it so.
protect: [tests, "**/conftest.py", "**/sitecustomize.py", pytest.ini, tox.ini, setup.cfg, pyproject.toml]
sandbox: {build: sandbox/python.Dockerfile}
checks:
  - name: tests
    run: python -m pytest -q --junitxml=report.xml
    junit: report.xml
