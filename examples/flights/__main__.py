"""Answers each question with `pandas.read_sql`.

python -m examples.flights                                    # DuckDB, in memory
python -m examples.flights postgresql+psycopg:///an_empty_db
"""

import sys

import pandas
from sqlalchemy import create_engine, inspect

import strom_sqla
from examples.flights.questions import QUESTIONS
from examples.flights.tables import load


def main(url="duckdb:///:memory:"):
    engine = create_engine(url, strom_accelerate=True, strom_mode="always")
    if not inspect(engine).has_table("flights"):
        load(engine)
    for question, query in QUESTIONS.items():
        answer = pandas.read_sql(query, engine)
        report = strom_sqla.last_report(engine)
        print(f"{question}  [{report.route}]", *report.reasons, answer.to_string(max_rows=6), sep="\n", end="\n\n")
    engine.dispose()


if __name__ == "__main__":
    main(*sys.argv[1:])
