"""Draws the chart of the TPC-H table in docs/performance.md. New results first go into that table."""

import argparse
import json
import re
from pathlib import Path
from statistics import geometric_mean, median

from matplotlib import rc_context
from matplotlib.figure import Figure

_ROWS = re.compile(r"(?:^\| (?:\d+|\*\*mean\*\*)(?: \| [\d,.×]+){3} \|\n)+", re.M)


def _table(results: Path) -> str:
    queries = json.loads(results.read_text())["queries"]
    rows = [[1000 * median(run[way] for run in q["runs"][1:]) for way in ("plain", "accelerated")] for q in queries]
    named = [*enumerate(rows, 1), ("**mean**", map(geometric_mean, zip(*rows, strict=True)))]
    return "".join(f"| {name} | {plain:,.0f} | {ours:,.1f} | {plain / ours:,.0f}× |\n" for name, (plain, ours) in named)


def _draw(table: str, path: Path) -> None:
    *rows, mean = [[cell.strip(" ×").replace(",", "") for cell in line.split("|")[1:-1]] for line in table.splitlines()]
    figure = Figure((9, 2.8), layout="constrained")
    axes = figure.subplots()
    for way, (label, colour) in enumerate([("plain", "#afb8c1"), ("accelerated", "#1a7f37")], 1):
        axes.bar([row[0] for row in rows], [float(row[way]) for row in rows], color=colour, label=label)
    axes.set(yscale="log", ylabel="ms", title=f"TPC-H on DuckDB, scale 10: {mean[3]}× in the geometric mean")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata={"Date": None})


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("--results", type=Path, metavar="FILE", help="from --json")
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[1] / "docs")
    options = parser.parse_args(arguments)
    page = options.docs / "performance.md"
    if options.results:
        page.write_text(_ROWS.sub(_table(options.results), page.read_text(), count=1))
    _draw(_ROWS.search(page.read_text())[0], options.docs / "tpch.svg")


if __name__ == "__main__":
    main()
