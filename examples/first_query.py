"""Joins and groups two DuckDB tables on the best OpenCL device, and prints the answer and the report."""

import sqlalchemy

import strom_sqla

# The default mode would leave the first runs to the database, and prepare the device in the background.
engine = sqlalchemy.create_engine("duckdb:///:memory:", strom_accelerate=True, strom_mode="always")

with engine.connect() as connection:
    connection.exec_driver_sql("CREATE TABLE shops AS SELECT i AS id, 'region ' || i % 3 AS region FROM range(30) t(i)")
    connection.exec_driver_sql("CREATE TABLE sales AS SELECT i % 30 AS shop, i % 100 AS amount FROM range(300000) t(i)")
    connection.commit()

    question = sqlalchemy.text("""
        SELECT region, count(*), sum(amount)
        FROM sales JOIN shops ON shop = id
        WHERE amount >= :least
        GROUP BY region
        ORDER BY region
    """)
    for row in connection.execute(question, {"least": 50}):
        print(*row)

print(strom_sqla.last_report(engine))
