. tests/expect.sh
. lib/money.sh
expect "3.50 EUR" amount 350 EUR
