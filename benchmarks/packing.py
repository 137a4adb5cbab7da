"""A large workload with the default, smaller columns: their sizes, times and answers.

The database is timed once for each query. Each engine runs it once, and then three times with new literals.
"""

import argparse
import os
import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean, median

import sqlalchemy

import strom_sqla
from benchmarks import databases, table, tpch
from benchmarks.clickbench import ClickBench
from benchmarks.measurement import timed, warm_connection
from strom_sqla.router.verification import Answer, difference

_SEEDS = range(1, 5)
_PROFILED = 10  # of the slowest queries


def _measure(
    engine: sqlalchemy.Engine,
    texts: Mapping[int, list[str]],
    plain: Mapping[int, tuple[float, Answer]],
    ask: Callable[[str], list[tuple]],
) -> bool:
    """Returns whether the device gave all the database's answers."""
    first, later, faults = 0.0, {}, {}
    with engine.connect() as connection:
        for number, (text, *others) in texts.items():
            first += timed(connection, text)[0]
            runs, report = [timed(connection, each) for each in others], strom_sqla.last_report(connection)
            later[number] = median(seconds for seconds, _ in runs)
            found = difference(others[-1], plain[number][1], runs[-1][1], ask)
            if found or report.route != "device" or report.computed:
                faults[number] = found or str(report)
        ratio = geometric_mean(plain[number][0] / seconds for number, seconds in later.items())
        print(table.places(strom_sqla.cache_info(engine)), f"First runs: {first:.1f} s.")
        total, mean = sum(later.values()), geometric_mean(later.values())
        print(f"Later runs: {total:.4f} s, mean {mean * 1e3:.2f} ms, {ratio:.1f}×.")
        print("Each, in ms:", *(f"Q{number} {seconds * 1e3:.1f}" for number, seconds in later.items()))
        for number in sorted(later, key=later.get)[-_PROFILED:]:
            kernels = strom_sqla.explain(connection, texts[number][0], analyze=True).report.kernels
            seconds, floor = sum(each.seconds for each in kernels), sum(each.floor for each in kernels)
            print(f"Q{number}'s kernels: {seconds * 1e3:.1f} ms, against a floor of {floor * 1e3:.1f}.")
    print(f"Right, and on the device alone: {len(texts) - len(faults)} of {len(texts)}.", faults or "", flush=True)
    return not faults


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.packing", description=__doc__)
    add = parser.add_argument
    add("--query-file", type=Path, metavar="FILE", help="ClickBench's duckdb/queries.sql (default: TPC-H on Parquet)")
    add("--scale", type=float, default=1.0, help="the scale factor (default: 1)")
    add("--plain", action="store_true", help="then with plain columns too")
    add("--data", type=Path, metavar="FOLDER", help="keep the data there, and use it again")
    options, outcomes = parser.parse_args(arguments), []
    if options.query_file:
        workload, name = ClickBench(options.query_file), f"clickbench-{options.scale:g}"
        database = databases.duckdb_file(partial(workload.load, scale=options.scale), name, options.data)
    else:
        workload, database = tpch, databases.parquet_files("tpch", options.scale, options.data)
    texts = {number: [workload.query(number, seed, options.scale) for seed in _SEEDS] for number in workload.NUMBERS}
    with database as url, warm_connection(url) as oracle:
        plain, ask = {n: timed(oracle, own[-1]) for n, own in texts.items()}, cache(lambda q: timed(oracle, q)[1].rows)
        times = [seconds for seconds, _ in plain.values()]
        print(f"DuckDB: {sum(times):.1f} s, mean {geometric_mean(times) * 1e3:.0f} ms.", flush=True)
        for packing in ["", "never"][: 1 + options.plain]:
            os.environ["STROM_PACKING"] = packing
            print(f"\n{'Plain' if packing else 'Smaller'} columns")
            outcomes.append(_measure(engine := sqlalchemy.create_engine(url, strom_mode="always"), texts, plain, ask))
            strom_sqla.clear_cache(engine)
            engine.dispose()
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
