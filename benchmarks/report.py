"""Rows to the tables and the chart of docs/performance.md."""

import os
import platform
import re
from pathlib import Path

from benchmarks.harness import ROOT
from benchmarks.photographs import SIZES
from benchmarks.readers import OURS, RELEASE

PAGE = ROOT / "docs" / "performance.md"
CHART = ROOT / "docs" / "images" / "performance.svg"
CHARTED = [f"JPEGs of {size}" for size in SIZES]
NAMES_IN_CHART = {OURS: "wids.Loader", RELEASE: "DataLoader, Pillow", "DALI": "DALI (CPU)"}


def number(value):
    if value is None:
        return ""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def _table_line(row):
    ratio = "" if row["ratio"] is None else f"{number(row['ratio'])}x"
    cells = [row["measure"], row["unit"], number(row["ours"]), row["peer"] or ""]
    return "| " + " | ".join([*cells, number(row["theirs"]), ratio]) + " |"


def line(row):
    """A row as it is printed, with its target."""
    if not row["target"]:
        return _table_line(row)
    return f"{_table_line(row)} target {row['target']}: {'met' if row['met'] else 'MISSED'}"


def write_section(name, rows):
    """Replace what stands between the page's marks for this section."""
    head = ["| Measure | Unit | wids | Against | Theirs | Ratio |", "|---|---|--:|---|--:|--:|"]
    _replace(name, "\n".join(head + [_table_line(row) for row in rows if "is_detail" not in row]))
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    _replace(
        "machine",
        f"Measured on {os.cpu_count()} cores of {model[1] if model else platform.machine()}, "
        f"{platform.system()}, Python {platform.python_version()}.",
    )
    if any(row["measure"] in CHARTED for row in rows):
        _draw(rows)


def _replace(name, text):
    marks = rf"(<!-- {name} -->\n).*?(<!-- end -->)"
    page = re.sub(
        marks, lambda found: f"{found[1]}{text}\n{found[2]}", PAGE.read_text(), flags=re.S
    )
    PAGE.write_text(page)


def _draw(rows):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 2.2), layout="constrained")
    for axes, measure in zip(figure.subplots(1, len(CHARTED)), CHARTED, strict=True):
        shown = [row for row in rows if row["measure"] == measure]
        rates = {row["peer"]: row["theirs"] for row in shown} | {OURS: shown[0]["ours"]}
        names = sorted(rates, key=rates.get)
        colours = ["#1a73c8" if name == OURS else "#b5b5b5" for name in names]
        bars = axes.barh(
            [NAMES_IN_CHART.get(name, name) for name in names],
            [rates[name] for name in names],
            color=colours,
        )
        axes.bar_label(bars, fmt="%.0f", padding=3)
        axes.set(title=measure, xlabel="images a second", xticks=[])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.margins(x=0.16)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "wids"}):
        figure.savefig(CHART, metadata={"Date": None})
