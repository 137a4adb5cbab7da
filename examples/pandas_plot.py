"""Reads a result into pandas by columns, and plots it: `python examples/pandas_plot.py [FILE]`."""

import sys

from matplotlib.figure import Figure
from sqlalchemy import create_engine

import strom_sqla

engine = create_engine("duckdb:///:memory:", strom_mode="always")
with engine.begin() as connection:
    connection.exec_driver_sql("""
        CREATE TABLE readings AS
        SELECT TIMESTAMP '2024-01-01' + i * INTERVAL 30 SECONDS AS taken, 12 - 9 * cos(i / 167000) + i % 7 AS degrees
        FROM range(1000000) AS numbers(i)
    """)

weeks = strom_sqla.read_sql(
    """SELECT date_trunc('week', taken) AS week, min(degrees) AS low, avg(degrees) AS mean, max(degrees) AS high
    FROM readings GROUP BY week ORDER BY week""",
    engine,
    index_col="week",
)
print(weeks.head(), strom_sqla.last_report(engine), sep="\n")

figure = Figure()
weeks.plot(ax=figure.subplots(), ylabel="°C")
figure.savefig(sys.argv[1] if sys.argv[1:] else "weeks.png")
