"""Another process that inserts, updates and deletes single rows of `lineitem` at a steady rate."""

import itertools
import multiprocessing
from multiprocessing.connection import Connection
from random import Random
from time import perf_counter

import psycopg

_ONE_ROW = "ctid = (SELECT ctid FROM lineitem WHERE l_orderkey >= %(key)s ORDER BY l_orderkey LIMIT 1)"
_WRITES = [
    f"""INSERT INTO lineitem SELECT %(new_key)s, l_partkey, l_suppkey, 1, %(quantity)s, l_extendedprice, l_discount,
        l_tax, l_returnflag, l_linestatus, l_shipdate, l_commitdate, l_receiptdate, l_shipinstruct, l_shipmode,
        l_comment FROM lineitem WHERE {_ONE_ROW}""",
    f"UPDATE lineitem SET l_quantity = %(quantity)s, l_discount = 0.1 - l_discount WHERE {_ONE_ROW}",
    f"DELETE FROM lineitem WHERE {_ONE_ROW}",
]


class Writer:
    """Writes for as long as it is entered. Each write is a transaction."""

    def __init__(self, url: str, rate: float) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, self._other_end = context.Pipe()
        self._process = context.Process(target=_write, args=(url, rate, self._other_end), daemon=True)
        self.rows, self.seconds = 0, 0.0

    def __enter__(self) -> "Writer":
        self._process.start()
        self._other_end.close()
        self._pipe.recv()
        return self

    def __exit__(self, *_: object) -> None:
        self._pipe.send("stop")
        self.rows, self.seconds = self._pipe.recv()
        self._pipe.close()
        self._process.join()


def _write(url: str, rate: float, pipe: Connection) -> None:
    random, rows = Random(1), 0
    with psycopg.connect(url.replace("+psycopg", "", 1), autocommit=True) as connection:
        [(last_key,)] = connection.execute("SELECT max(l_orderkey) FROM lineitem").fetchall()
        started = perf_counter()
        for done, sql in enumerate(itertools.cycle(_WRITES), 1):
            values = {"key": random.randrange(last_key), "new_key": last_key + done, "quantity": random.randint(1, 50)}
            rows += connection.execute(sql, values).rowcount
            if done == 1:
                pipe.send("writing")
            if pipe.poll(max(started + done / rate - perf_counter(), 0)):
                break
    pipe.send((rows, perf_counter() - started))
