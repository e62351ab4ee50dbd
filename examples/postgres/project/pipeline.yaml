name: ledger
sandbox:
  env: {PYTHONPATH: /gatework/home/site}
  prepare:
    run: python3 -m pip install --quiet --target ~/site -r requirements.txt
    inputs: requirements.txt
  services:
    db: {image: gatework-example-postgres, ready: pg_isready -h localhost}

agents:
  scripted: {run: sh scripted-agent.sh}

nodes:
  balance:
    agent: scripted
    task: Write `ledger.balance(cursor)`.
    owns: ledger.py
    contract:
      protect: tests
      checks: {name: tests, run: python3 -m pytest -q --junitxml=report.xml tests, junit: report.xml}
