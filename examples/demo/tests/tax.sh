. tests/expect.sh
. spec/tax.conf
. lib/tax.sh
expect "$percent" tax 100
expect $(((99 * percent + 50) / 100)) tax 99 # rounds to the nearest cent
