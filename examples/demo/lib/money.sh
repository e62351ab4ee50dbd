# money CENTS: 1250 becomes 12.50
money() { printf '%d.%02d\n' $(($1 / 100)) $(($1 % 100)); }
