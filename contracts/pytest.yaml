# Python: the whole suite passes, and a person sees any change to what steers pytest.
intent: The whole test suite passes.
protect: "**/sitecustomize.py"
approval: ["**/conftest.py", pytest.ini, tox.ini, setup.cfg, pyproject.toml, requirements.txt]
sandbox:
  build: sandbox/python.Dockerfile
  prepare: {run: pip install --user -r requirements.txt, inputs: requirements.txt}
checks:
  - name: tests
    run: python -m pytest -q --junitxml=report.xml
    junit: report.xml
