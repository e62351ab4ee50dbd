. tests/expect.sh
. lib/receipt.sh
expect "Peppermint: 2.00" receipt_line "Peppermint tea" 200
