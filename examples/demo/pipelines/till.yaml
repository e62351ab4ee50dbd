objective: Teach the till about discounts, tax, receipts and currencies.

agents:
  scripted: {run: sh agents/scripted.sh}
defaults: {agent: scripted}
memory: off # scripted fixes would teach your real agents nothing

nodes:
  discount:
    task: Add `discounted CENTS`, which takes off the percentage in spec/discount.conf.
    owns: [lib/discount.sh, CHANGELOG.md]
    inputs: [spec/discount.conf, tests/expect.sh]
    contract:
      protect: tests/discount.sh
      checks: {name: unit, run: sh tests/discount.sh, fails_before: true}

  tax:
    task: Add `tax CENTS`, at the rate in spec/tax.conf, rounded to the nearest cent.
    owns: [lib/tax.sh, CHANGELOG.md] # discount owns the changelog too, so they take turns
    inputs: [spec/tax.conf, tests/expect.sh]
    contract:
      protect: tests/tax.sh
      checks: {name: unit, run: sh tests/tax.sh}

  receipt:
    task: Add `receipt_line NAME CENTS`, which cuts a name at ten letters.
    owns: lib/receipt* # that includes one of its tests
    inputs: [lib/money.sh, tests/expect.sh, run-tests.sh]
    contract:
      protect: tests/receipt.sh
      checks: {name: unit, run: sh run-tests.sh tests/receipt.sh $(find lib -name '*_test.sh'), junit: report.xml}

  currency:
    task: Add `amount CENTS CURRENCY`.
    owns: lib/money.sh
    inputs: tests/expect.sh
    contract:
      protect: tests/currency.sh
      checks: {name: unit, run: sh tests/currency.sh}

assembly:
  contract: contracts/system.yaml
