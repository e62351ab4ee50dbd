# A scripted agent: no model runs here. Its first query is wrong.
query=$([ "$GATEWORK_ATTEMPT" = 1 ] && echo "max(cents)" || echo "sum(cents)")
printf 'def balance(cursor):\n    cursor.execute("SELECT %s FROM entries")\n    return cursor.fetchone()[0]\n' "$query" > ledger.py
