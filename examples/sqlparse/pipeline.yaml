name: sqlparse
objective: Upgrade sqlparse from 0.4.4 to 0.5.3, so that the tests of 0.5.3 pass.

sandbox:
  env: {PYTHONPATH: .pytest, PYTEST_DISABLE_PLUGIN_AUTOLOAD: 1}

agents:
  # No model runs: it copies the files that it owns from the newer release.
  scripted: {run: sh scripted-agent.sh, pass_env: NEWER_SQLPARSE}

defaults: {agent: scripted, attempts: 1}

x-tests: &tests {name: tests, junit: report.xml, fails_before: true}

nodes:
  lexer:
    task: Bring the lexer and its keywords up to date.
    owns: sqlparse/{keywords,lexer,tokens}.py
    contract:
      checks: {<<: *tests, min_tests: 61, run: python3 -m pytest -q --junitxml=report.xml tests/test_tokenize.py}
  grouping:
    task: Bring the grouping of tokens up to date.
    owns: sqlparse/{sql,utils,engine/grouping}.py
    contract:
      checks: {<<: *tests, min_tests: 99, run: python3 -m pytest -q --junitxml=report.xml tests/test_grouping.py}
  filters:
    task: Bring the filters, the formatter and its options up to date.
    needs: [lexer, grouping]
    owns: sqlparse/{filters/{__init__,others,reindent},formatter,cli}.py
    contract:
      checks: {<<: *tests, min_tests: 63, run: python3 -m pytest -q --junitxml=report.xml tests/test_format.py}
  stack:
    task: Bring the filter stack and the public functions up to date.
    needs: filters
    owns: sqlparse/{__init__,engine/filter_stack}.py
    contract:
      checks: {<<: *tests, min_tests: 88, run: python3 -m pytest -q --junitxml=report.xml tests/test_regressions.py}
  splitter:
    task: Bring the statement splitter up to date.
    needs: stack
    owns: sqlparse/engine/statement_splitter.py
    contract:
      checks: {<<: *tests, min_tests: 38, run: python3 -m pytest -q --junitxml=report.xml tests/test_split.py}

assembly:
  contract:
    intent: The whole test suite of 0.5.3 passes.
    protect: [tests, .pytest, pyproject.toml]
    checks: {name: all tests, junit: report.xml, min_tests: 461, run: python3 -m pytest -q --junitxml=report.xml tests}
