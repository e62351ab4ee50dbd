import ledger
import psycopg2


def test_a_balance_is_the_sum_of_its_entries():
    with psycopg2.connect(host="localhost", user="postgres") as db, db.cursor() as cursor:
        # This fails if any earlier gate has used the same database.
        cursor.execute("CREATE TABLE entries (cents bigint); INSERT INTO entries VALUES (250), (-50)")
        db.commit()
        assert ledger.balance(cursor) == 200
