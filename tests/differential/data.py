"""Families of data sets, and how a set gets into a database.

The sets of one family hold the same distinct values in each column, but in other rows and with another skew. So they
have the same statistics, and most of a query's kernels are built once for all of them.
"""

import functools
import itertools
from random import Random
from typing import NamedTuple

import pyarrow as pa

from tests.differential.columns import COLUMNS, GRADES, columns_of

TABLES = ("items", "offers", "facts")
VARIANTS = 10


class Family(NamedTuple):
    name: str
    weight: int
    rows: tuple[int, int, int]  # of TABLES
    nullable: float = 1.0  # the share of columns that have NULLs
    all_null: float = 0.0  # and of those that have nothing else
    extreme: bool = False
    zone: str = "UTC"
    collated: bool = False  # whether PostgreSQL sorts `kind` as English, if it has ICU

    @property
    def is_large(self):
        """Too large for the database to read `facts` twice in a query, in little time."""
        return self.rows[-1] > 1000


FAMILIES = [
    Family("usual", 28, (12, 40, 200)),
    Family("extreme", 24, (14, 33, 129), extreme=True),
    Family("dense", 14, (16, 32, 256), nullable=0.0),
    Family("abroad", 14, (9, 50, 150), nullable=0.6, zone="Europe/Berlin", collated=True),
    Family("large", 5, (5, 11, 2600), nullable=0.7),
    Family("sparse", 7, (1, 3, 70), all_null=0.25),
    Family("childless", 5, (0, 0, 60)),
    Family("hollow", 3, (1, 20, 0), nullable=0.5),
]


class DataSet(NamedTuple):
    seed: int
    family: Family
    variant: int

    @property
    def schema(self):
        return f"{self.family.name}_{self.variant}"

    def tables(self):
        """Each table's rows, as dictionaries of text."""
        made = {}
        for table, count in zip(TABLES, self.family.rows, strict=True):
            columns = {column.name: self._values(table, column.name, count) for column in COLUMNS}
            made[table] = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return made

    def _values(self, table, name, count):
        if name == "id":
            return _identifiers(self.family, count, Random(f"{self} {table}"))
        lasting, random = Random(f"{self.seed} {self.family.name} {table} {name}"), Random(f"{self} {table} {name}")
        if lasting.random() < self.family.all_null:
            return [None] * count
        nullable = lasting.random() < self.family.nullable
        pool = value_pool(self.seed, self.family, name)
        is_unique = len(pool) >= max(self.family.rows) and name in ("note", "seen")
        room = count - nullable * (count // 16 + 1) if is_unique else max(count * 2 // 3, 1)
        likeliest = pool[: room * 3 // 2 + 1]  # Tables overlap in their values, and none has just the other's.
        values = lasting.sample(likeliest, max(min(room, len(likeliest)), 0))
        values = (values + [None] * nullable)[:count]
        if is_unique or not values:
            values += [None] * (count - len(values))
        else:
            random.shuffle(values)
            skew = random.choice([0, 0, 1, 1, 3])
            weights = [(3 if value is None else 1) / rank**skew for rank, value in enumerate(values, 1)]
            values += random.choices(values, weights, k=count - len(values))
        random.shuffle(values)
        return values


def _identifiers(family, count, random):
    """In order and without gaps, as a sequence gives them, or else far apart and shuffled."""
    if not family.extreme:
        return [str(number) for number in range(1, count + 1)]
    return [str(number**3) for number in random.sample(range(-3, count - 3), count)]


@functools.cache
def value_pool(seed, family, name):
    """A column's distinct values, the special ones first."""
    column = next(column for column in COLUMNS if column.name == name)
    random = Random(f"{seed} {family.name} {name}")
    special = column.extremes * family.extreme + column.edges
    size = max(column.values or max(family.rows), len(special))
    drawn = (column.draw(random) for _ in range(size * 20))
    pool = {}
    for value in itertools.chain(special, drawn):
        pool[value] = None
        if len(pool) == size:
            break
    return list(pool)


def create_types(database):
    database.run(f"CREATE TYPE grade AS ENUM ({', '.join(map(repr, GRADES))})")


def load(database, schema, family, tables):
    """Creates the schema with `tables`, and the view `recent`."""
    columns = columns_of(database.backend)
    names = [column.name for column in columns]
    with database.plain.begin() as connection:
        types = {column.name: getattr(column, database.backend) for column in columns}
        if family.collated and _has_english(connection):
            types["kind"] += ' COLLATE "en-x-icu"'
        connection.exec_driver_sql(f"CREATE SCHEMA {schema}")
        for table, rows in tables.items():
            definition = ", ".join(f"{name} {type}" for name, type in types.items())
            connection.exec_driver_sql(f"CREATE TABLE {schema}.{table} ({definition})")
            _INSERT[database.backend](connection, f"{schema}.{table}", names, rows)
        connection.exec_driver_sql(f"CREATE VIEW {schema}.recent AS SELECT * FROM {schema}.offers WHERE k <> 1")


def _has_english(connection):
    english = "SELECT count(*) FROM pg_collation WHERE collname = 'en-x-icu'"
    return connection.dialect.name == "postgresql" and connection.exec_driver_sql(english).scalar()


def _insert_arrow(connection, table, names, rows):
    texts = pa.table({name: pa.array([row[name] for row in rows], pa.string()) for name in names})
    connection.connection.driver_connection.register("texts", texts)
    connection.exec_driver_sql(f"INSERT INTO {table} SELECT * FROM texts")


def _insert_copy(connection, table, names, rows):
    with connection.connection.driver_connection.cursor() as cursor, cursor.copy(f"COPY {table} FROM STDIN") as copy:
        for row in rows:
            copy.write_row([row[name] for name in names])
    connection.exec_driver_sql(f"ANALYZE {table}")


_INSERT = {"duckdb": _insert_arrow, "postgresql": _insert_copy}
