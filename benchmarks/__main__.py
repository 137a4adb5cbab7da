"""Times a workload on a plain and an accelerated engine. Exits with status 1 if an answer differs or a query fails."""

import argparse
import json
import math
import os
import sys
import time
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import sqlalchemy

import strom_sqla
from benchmarks import databases, groups, h2o, peer, profile, range_join, table, tpcds, tpch
from benchmarks.clickbench import ClickBench
from benchmarks.measurement import measure, measure_arrow

_WORKLOADS = {"tpch": tpch, "tpcds": tpcds, "h2o": h2o, "range-join": range_join, "groups": groups}


def _numbers(text: str) -> list[range]:
    spans = [part.split("-", 1) for part in text.lower().replace("q", "").replace(",", " ").split()]
    return [range(int(span[0]), int(span[-1]) + 1) for span in spans]


def _workload(options: argparse.Namespace) -> Any:
    return ClickBench(options.query_file) if options.workload == "clickbench" else _WORKLOADS[options.workload]


def _options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("workload", choices=[*_WORKLOADS, "clickbench"])
    add("--query-file", type=Path, metavar="FILE", help="for clickbench: its duckdb/queries.sql")
    add("--database", choices=["duckdb", "postgresql"], default="duckdb")
    add("--scale", type=float, default=1.0, help="the scale factor (default: 1)")
    add("--queries", type=_numbers, help="such as 1,3,5-8 (default: all)")
    add("--runs", type=int, default=3, help="runs after the first, each with new literals (default: 3)")
    add("--seed", type=int, default=1, help="of the first run's literals; each later run takes the next (default: 1)")
    add("--repeat", action="store_true", help="later runs keep the first one's literals")
    add("--mode", choices=["auto", "always"], default="always", help="auto is warmed after run 1 (default: always)")
    add("--json", type=Path, metavar="FILE", help="write every run there, after each query")
    add("--data", type=Path, metavar="FOLDER", help="keep DuckDB's data there, and use it again")
    add("--parquet", action="store_true", help="DuckDB reads the generated files through views")
    add("--profile", action="store_true", help="then show where the accelerated engine's time goes")
    add("--peer", action="store_true", help="then time duckdb-gpudb on the same file and texts")
    options = parser.parse_args(arguments)
    if (options.workload == "clickbench") != bool(options.query_file and options.query_file.is_file()):
        parser.error("clickbench needs an existing --query-file, and no other workload takes one")
    workload = _workload(options)
    spans = options.queries or [workload.NUMBERS]
    if not all(span and span[0] in workload.NUMBERS and span[-1] in workload.NUMBERS for span in spans):
        parser.error(f"{options.workload} has the queries {workload.NUMBERS.start}-{workload.NUMBERS.stop - 1}")
    if options.database not in workload.DATABASES:
        parser.error(f"{options.workload} runs on {' and '.join(workload.DATABASES)} only")
    if not 0 < options.scale < math.inf or options.runs < 0:
        parser.error("--scale takes a positive number, and --runs 0 or more")
    if options.data and options.database != "duckdb":
        parser.error("--data is for DuckDB: the PostgreSQL server lasts for one run")
    if options.parquet and (options.database != "duckdb" or workload not in (tpch, tpcds)):
        parser.error("--parquet is for tpch and tpcds on DuckDB")
    if (options.peer or options.profile) and (not options.runs or hasattr(workload, "AS_ARROW")):
        parser.error("--peer and --profile need --runs 1 or more, and results that come as rows")
    if options.peer and options.database != "duckdb":
        parser.error("--peer is for DuckDB")
    if options.peer and not find_spec("gpudb"):
        parser.error("--peer needs duckdb-gpudb and DuckDB 1.5.5: use `make benchmark PARTS=peer`")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")
    options.queries = [number for span in spans for number in span]
    return options


def _record(path: Path | None, setup: dict[str, object], **lists: list[object]) -> None:
    if path:
        record = setup | {name: list(map(asdict, items)) for name, items in lists.items()}
        path.write_text(json.dumps(record, indent=1, default=str))


def main(arguments: list[str] | None = None) -> int:
    options = _options(arguments)
    workload = _workload(options)
    seeds = [options.seed + run * (not options.repeat) for run in range(1 + options.runs)]
    texts = {number: [workload.query(number, seed, options.scale) for seed in seeds] for number in options.queries}
    load = partial(workload.load, scale=options.scale)
    if options.parquet:
        database = databases.parquet_files(options.workload, options.scale, options.data)
    elif options.database == "duckdb":
        database = databases.duckdb_file(load, f"{options.workload}-{options.scale:g}", options.data)
    else:
        database = databases.postgresql_server(load)

    print(f"Setting up {options.workload} at scale {options.scale:g} in {options.database} ...", flush=True)
    start = time.perf_counter()
    with database as url:
        plain = sqlalchemy.create_engine(url)
        accelerated = sqlalchemy.create_engine(url, strom_accelerate=True, strom_mode=options.mode)
        with plain.connect() as connection:
            version = connection.exec_driver_sql("SELECT version()").scalar_one()
        setup = {**vars(options), "version": version, "cores": os.cpu_count()}
        print(f"{version.split(' on ')[0]}, {os.cpu_count()} cores, ready after {time.perf_counter() - start:.1f} s")
        print(f"\n{table.HEADING}", flush=True)
        measurements = []
        run = measure_arrow if hasattr(workload, "AS_ARROW") else partial(measure, warms=options.mode == "auto")
        for number, variants in texts.items():
            measurements.append(run(number, variants, plain, accelerated))
            print(table.line(measurements[-1]), flush=True)
            _record(options.json, setup, queries=measurements)
        print(table.summary(measurements), table.places(strom_sqla.cache_info(accelerated)), sep="\n")
        profiles = []
        if options.profile:
            print(profile.HEADING, flush=True)
            for number in (each.number for each in measurements if each.route == "device"):
                profiles.append(profile.measure(number, texts[number], accelerated))
                print(profile.line(profiles[-1]), flush=True)
            print(profile.summary(profiles) if profiles else "No query took the route device.")
            _record(options.json, setup, queries=measurements, profiles=profiles)
        if not options.peer:
            strom_sqla.clear_cache(accelerated)
        accelerated.dispose()
        plain.dispose()
        if options.peer:
            print(peer.HEADING, flush=True)
            others = []
            for times in peer.measure(plain.url.database, texts, measurements):
                others.append(times)
                print(peer.line(times), flush=True)
                _record(options.json, setup, queries=measurements, profiles=profiles, peer=others)
            print(peer.summary(others) if others else "No query was timed.")
    return 0 if all(measurement.agrees for measurement in measurements) else 1


if __name__ == "__main__":
    sys.exit(main())
