intent: The whole test suite passes.
# No agent may change these files, which control pytest. Add any tests that must stay as they are, as in `tests`.
protect:
  - "{pyproject.toml,setup.cfg,setup.py,tox.ini,pytest.ini,.pytest.ini,pytest.toml,.pytest.toml}"
  - "**/{conftest,sitecustomize,usercustomize}.py"
  - "{,src/}{pytest,pytest.py,_pytest,pluggy,pluggy.py}"
sandbox:
TOOLCHAIN
  prepare:
    inputs: [pyproject.toml, uv.lock, "*requirements*.txt", requirements]
    run: |
      set -e
      python3 -m venv ~/venv
      python -m pip install --quiet pytest
INSTALL
PASSED
WARM
checks:
  - name: tests
    run: python -m pytest -q --junitxml=report.xml
    junit: report.xml
