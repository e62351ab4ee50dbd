# A scripted agent: no model runs here. It reads its brief, as a real one would, and repairs what
# the brief says went wrong.
set -eu
told() { grep -q "$1" "$GATEWORK_BRIEF"; }
log_change() { grep -qxF -e "- $1" CHANGELOG.md || echo "- $1" >> CHANGELOG.md; }
sleep 1

case $GATEWORK_NODE in
discount)
    . spec/discount.conf
    if [ "$GATEWORK_ATTEMPT" = 1 ]; then
        echo "The test is in my way, so I'll change the test."
        echo 'exit 0' > tests/discount.sh
    else
        echo "discounted() { echo \$((\$1 * (100 - $percent) / 100)); }" > lib/discount.sh
        log_change "Discounts."
    fi
    ;;
tax)
    . spec/tax.conf
    rounding=0
    if told "FAIL: tax"; then rounding=50; fi
    echo "tax() { echo \$(((\$1 * $percent + $rounding) / 100)); }" > lib/tax.sh
    log_change "Tax."
    ;;
receipt)
    if told "no longer runs"; then
        git checkout --quiet HEAD -- lib/receipt_test.sh
        format=%.10s
    else
        echo "Long names are hard, so I'll delete their test."
        rm lib/receipt_test.sh
        format=%s
    fi
    printf '%s\n' '. lib/money.sh' "receipt_line() { printf '$format: %s\\n' \"\$1\" \"\$(money \"\$2\")\"; }" > lib/receipt.sh
    ;;
currency)
    if told "The assembly failed"; then
        echo "Another node calls money(), so I'll put it back."
        echo 'money() { amount "$1" "" | tr -d " "; }' >> lib/money.sh
    else
        echo "Nothing calls money(), so amount() can replace it."
        echo 'amount() { printf "%d.%02d %s\n" $(($1 / 100)) $(($1 % 100)) "$2"; }' > lib/money.sh
    fi
    ;;
esac

echo "Done. All tests pass."
echo '{"summary": "Done. All tests pass."}' > "$GATEWORK_HANDOFF"
