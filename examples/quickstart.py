"""One option puts a query on the device. Run it with `python examples/quickstart.py`."""

from sqlalchemy import create_engine, text

import strom_sqla

# The default mode, "auto", loads in the background, once a statement has come often enough. "always" waits instead.
engine = create_engine("duckdb:///:memory:", strom_accelerate=True, strom_mode="always")

with engine.begin() as connection:
    connection.execute(
        text("""
            CREATE TABLE sales AS
            SELECT ['north', 'south', 'east'][i % 3 + 1] AS region, CAST(i % 1000 / 10 AS DECIMAL(9, 2)) AS price
            FROM range(1000000) AS numbers(i)
        """)
    )

query = text("SELECT region, count(*), sum(price) FROM sales WHERE price > :least GROUP BY region ORDER BY region")
with engine.connect() as connection:
    for least in (10, 90):  # The second run finds its columns and its kernels on the device.
        for region, count, total in connection.execute(query, {"least": least}):
            print(region, count, total)
        print(strom_sqla.last_report(engine), end="\n\n")
