"""Estimates of what loading and each route take, in seconds, for as long as no time has been observed."""

import math
from collections.abc import Mapping
from functools import cache
from time import perf_counter

from strom_sqla.backends.session import Columns, Speeds
from strom_sqla.device import Device, OutOfMemory
from strom_sqla.plan.catalog import Table
from strom_sqla.plan.facts import Facts
from strom_sqla.plan.nodes import Aggregate, Filter, Join, Node, Scan, Sort, Window, inputs
from strom_sqla.plan.trees import all_nodes

CHECK_SECONDS = 0.0005  # what a statement on the device spends outside its kernels

_TIMED_BYTES = 32 << 20
_BYTES_PER_VALUE = 2
_SKIPPING_SHARE = 0.001  # A filter that keeps less than this may be served by an index.


def count_values(columns: Columns, rows: Mapping[Table, int]) -> int:
    return sum(rows[table] * len(positions) for table, positions in columns.items())


def device_seconds(device: Device, values: int) -> float:
    """Hopeful, so that only a hopeless statement goes without a trial."""
    return CHECK_SECONDS + values * _BYTES_PER_VALUE / _bytes_per_second(device)


def database_seconds(plan: Node, facts: Facts, speeds: Speeds) -> float:
    """For a database whose planner gives no cost."""
    seconds = 0.0
    for node in all_nodes(plan):
        match node:
            case Scan():
                seconds += facts.rows(node) * len(node.outputs) * speeds.scanned_value
            case Filter(input=Scan() as scan) if facts.rows(node) < facts.rows(scan) * _SKIPPING_SHARE:
                seconds -= (facts.rows(scan) - facts.rows(node)) * len(scan.outputs) * speeds.scanned_value
            case Aggregate(keys=()):
                pass
            case Aggregate() | Join() | Sort() | Window():
                seconds += sum(map(facts.rows, (node, *inputs(node)))) * speeds.matched_row
    return seconds


@cache
def _bytes_per_second(device: Device) -> float:
    try:
        buffer = device.allocate(_TIMED_BYTES)
    except OutOfMemory:
        return math.inf
    times = []
    with device.lock:
        for _ in range(3):
            started = perf_counter()
            device.zero(buffer, _TIMED_BYTES)
            device.read((buffer, 1))
            times.append(perf_counter() - started)
    buffer.release()
    return _TIMED_BYTES / min(times)
