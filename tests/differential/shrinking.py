"""Makes a failing query and its data as small as they can be while they fail."""

import itertools
import os
import re
import time

from tests.differential import data
from tests.differential.choices import simpler
from tests.differential.shapes import Shape

_schemas = (f"shrunk_{os.getpid()}_{number}" for number in itertools.count())
_SHOWN_ROWS = 12


def shrink_query(shape, variant, fails, has_time):
    """The shortest shape found for which `fails` holds."""
    tried = set()
    while True:
        for script in simpler(shape.tree):
            candidate = Shape(shape.seed, shape.number, script)
            text = str(candidate.statement(variant))
            if text in tried or len(text) >= len(str(shape.statement(variant))):
                continue
            if not has_time():
                return shape
            tried.add(text)
            if fails(candidate):
                shape = candidate
                break
        else:
            return shape


def shrink_tables(tables, fails, has_time):
    """Drops ever smaller runs of rows, as long as `fails` holds."""
    for table in tables:
        step = len(tables[table])
        while step:
            start = 0
            while start < len(tables[table]) and has_time():
                candidate = tables | {table: tables[table][:start] + tables[table][start + step :]}
                if fails(candidate):
                    tables = candidate
                else:
                    start += step
            step = min(step // 2, len(tables[table]))
    return tables


def shrunk(judge, shape, variant, outcome, seconds):
    """A description of the fault for people, after at most `seconds` of shrinking."""
    data_set, start = shape.data_set(variant), time.monotonic()

    def still_fails(statement):
        nonlocal outcome
        found = judge.judge(statement, data_set.family.zone)
        if found.verdict is outcome.verdict:
            outcome = found
        return found is outcome

    def fails_on(tables):
        schema = next(_schemas)
        data.load(judge.database, schema, data_set.family, tables)
        return still_fails(shape.statement(variant, schema))

    def within(share):
        return lambda: time.monotonic() < start + seconds * share

    shape = shrink_query(shape, variant, lambda candidate: still_fails(candidate.statement(variant)), within(0.7))
    statement = shape.statement(variant)
    words = set(re.findall(r"\w+", statement.sql))
    words |= {"offers", "k"} if "recent" in words else set()
    tables = {table: rows if table in words else [] for table, rows in data_set.tables().items()}
    lines = []
    for table, rows in shrink_tables(tables, fails_on, within(1)).items():
        if table in words:
            lines.append(f"{table} has {len(rows)} rows")
            lines += [f"  { ({name: row[name] for name in row if name in words}) }" for row in rows[:_SHOWN_ROWS]]
    return "\n".join([str(statement), *outcome.details, *lines])
