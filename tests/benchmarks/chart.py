"""Draws the manual's chart from the figures that two benchmarks wrote with --json.

python tests/benchmarks/chart.py gpu.json cpu.json docs/performance.svg
"""

import argparse
import json
from pathlib import Path

from matplotlib import pyplot

PLAIN = "CUDA C++"
NUMBA = ("Numba", "Numba, fastmath")


def gpu_ratios(report):
    """Of the many streams, only the triads are drawn."""
    return {
        row["work"]: row["results"][PLAIN]["ratio"]
        for row in report["rows"]
        if PLAIN in row["results"] and not row["work"].startswith(("copy", "scale", "add"))
    }


def cpu_ratios(report):
    times = {row["title"]: row.get("seconds", ()) for row in report["rows"]}
    return {
        title: min(each[mode]["median"] for mode in NUMBA) / each["crossqueue"]["median"]
        for title, each in times.items()
        if NUMBA[0] in each
    }


def draw(axes, title, ratios):
    bars = axes.barh(list(ratios), list(ratios.values()), color="#3b75af")
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=0.8, linestyle=":")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(title, loc="left", fontsize="medium")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("gpu", "cpu", "picture"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    gpu, cpu = (json.loads(path.read_bytes()) for path in (options.gpu, options.cpu))
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "crossqueue"})
    figure, (top, bottom) = pyplot.subplots(2, figsize=(9, 8), layout="constrained")
    draw(top, f"Times as fast as plain CUDA C++: {gpu['device']}", gpu_ratios(gpu))
    draw(bottom, f"Times as fast as Numba: {cpu['machine']}", cpu_ratios(cpu))
    figure.savefig(options.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
