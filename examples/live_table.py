"""Follows a PostgreSQL table that is being written to: `python examples/live_table.py postgresql+psycopg:///scratch`.

It makes the table `example_payments` and its change log, and removes both again.
"""

import sys

from sqlalchemy import create_engine, text

import strom_sqla

if len(sys.argv) != 2:
    sys.exit(__doc__)
engine = create_engine(sys.argv[1], strom_mode="always")
with engine.begin() as connection:
    connection.execute(text("CREATE TABLE example_payments AS SELECT 5 AS cents FROM generate_series(1, 200000)"))
try:
    strom_sqla.track(engine, "example_payments")
    for cents in (100, 200, 300):
        with engine.begin() as connection:
            connection.execute(text("INSERT INTO example_payments VALUES (:cents)"), {"cents": cents})
        with engine.connect() as connection:  # After the first time, only the new row travels to the device.
            total = connection.scalar(text("SELECT sum(cents) FROM example_payments"))
        report = strom_sqla.last_report(engine)
        print(f"{total} [{report.route}] after loading for {report.timings.get('load', 0) * 1000:.1f} ms")
finally:
    strom_sqla.untrack(engine, "example_payments")
    with engine.begin() as connection:
        connection.execute(text("DROP TABLE example_payments"))
