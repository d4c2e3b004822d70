"""Turns the benchmarks' Markdown tables into JSON and a chart.

Usage: report.py RESULTS.md, which writes RESULTS.json and RESULTS.svg beside it.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

from matplotlib import pyplot

Row = dict[str, Any]


def _cell(text: str) -> Any:
    if re.fullmatch(r"[\d.]+%", text):
        return round(float(text[:-1]) / 100, 6)
    return float(text) if re.fullmatch(r"[\d.]+(e[-+]\d+)?", text) else text


def tables(markdown: str) -> list[list[Row]]:
    found = []
    for table in re.findall(r"(?:^\|.*\n)+", markdown, re.M):
        lines = [
            [cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines()
        ]
        found.append([dict(zip(lines[0], map(_cell, line), strict=True)) for line in lines[2:]])
    return found


def speedups(rows: list[Row], column: str) -> dict[str, float]:
    """For each input, on all threads: the fastest peer's time over sealift's."""
    timed = [row for row in rows if "Serializer" in row and isinstance(row[column], float)]
    threads = max((row["Threads"] for row in timed), default=0)
    times: dict[str, dict[str, float]] = {}
    for row in timed:
        if row["Threads"] == threads and not row["Serializer"].startswith("bare"):
            times.setdefault(row["Input"], {})[row["Serializer"]] = row[column]
    ours = {name: taken.pop("sealift") for name, taken in times.items()}
    return {name: min(taken.values()) / ours[name] for name, taken in times.items()}


def draw(rows: list[Row], path: Path) -> None:
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "sealift"}
    figure, panels = pyplot.subplots(
        1, 3, figsize=(10, 3), sharex=True, sharey=True, layout="constrained"
    )
    for panel, column in zip(panels, ("Save, ms", "Warm load, ms", "Cold load, ms"), strict=True):
        ratios = speedups(rows, column)
        colours = ["#2a6f97" if ratio >= 1 else "#c8553d" for ratio in ratios.values()]
        panel.bar_label(
            panel.barh(list(ratios), list(ratios.values()), color=colours), fmt=" %.1fx"
        )
        panel.axvline(1, color="grey", linewidth=0.8)
        panel.set_title(column.removesuffix(", ms"))
        panel.margins(x=0.2)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.supxlabel("sealift's speed, relative to the fastest peer on that input")
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    results = Path(sys.argv[1])
    found = tables(results.read_text())
    results.with_suffix(".json").write_text(json.dumps(found, indent=1) + "\n")
    draw([row for table in found for row in table], results.with_suffix(".svg"))
