. tests/expect.sh
. spec/discount.conf
. lib/discount.sh
expect $((1000 - 10 * percent)) discounted 1000
