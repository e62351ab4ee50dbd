. tests/expect.sh
. lib/receipt.sh
expect "tea: 3.50" receipt_line tea 350
