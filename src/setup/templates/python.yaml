intent: The whole test suite passes.
# A change to these files, which control pytest and its dependencies, waits for a person.
approval:
  - "{pyproject.toml,setup.cfg,setup.py,tox.ini,pytest.ini,.pytest.ini,pytest.toml,.pytest.toml}"
  - "{uv.lock,poetry.lock,pdm.lock,*requirements*.txt,requirements}"
  - "**/conftest.py"
# No agent may add or change these files, which would take the place of Python's start-up or of pytest.
protect:
  - "**/{sitecustomize,usercustomize}.py"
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
