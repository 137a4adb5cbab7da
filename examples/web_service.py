"""A web service that reports on the table `sales (region, price)`:

    DATABASE_URL=postgresql+psycopg:///shop gunicorn --preload --workers 3 --threads 4 examples.web_service:app
    curl 'localhost:8000/?least=10'

Making the engine opens neither a connection nor a device, so it may come before the fork. Each worker then loads its
own columns. With STROM_CLUSTER set, they all share one copy.
"""

import json
import os
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from urllib.parse import parse_qs

from sqlalchemy import create_engine, text

import strom_sqla

engine = create_engine(os.environ["DATABASE_URL"], strom_accelerate=True, strom_memory_limit="25%")
TOTALS = text("SELECT region, sum(price) FROM sales WHERE price >= :least GROUP BY region ORDER BY region")


def app(environ: dict, start_response: Callable) -> list[bytes]:
    try:
        least = Decimal(parse_qs(environ["QUERY_STRING"]).get("least", ["0"])[0])
    except InvalidOperation:
        start_response("400 Bad Request", [("Content-Type", "text/plain")])
        return [b"least takes a number"]
    with engine.connect() as connection:
        totals = [list(row) for row in connection.execute(TOTALS, {"least": least})]
        route = strom_sqla.last_report(connection).route
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps({"totals": totals, "route": route, "worker": os.getpid()}, default=str).encode()]
