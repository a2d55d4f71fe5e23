"""An experiment's files: its results as JSON, its tables as Markdown, and its plots."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from uqjax.evaluation.intervals import paired_difference
from uqjax.plots._axes import axes, legend, to_png
from uqjax.storage.files import write_json, write_text

Draw = Callable[..., Any]
Rows = Sequence[Sequence[str]]


def write_report(
    output: Path,
    results: Mapping[str, Any],
    tables: Sequence[Rows],
    plots: Mapping[str, Sequence[Sequence[Draw]]],
) -> None:
    """Also prints the tables. Each plot is a grid of panels."""
    output.mkdir(parents=True, exist_ok=True)
    write_json(output / "results.json", results)
    text = "\n\n".join(map(_markdown, tables))
    write_text(output / "table.md", text + "\n")
    for name, grid in plots.items():
        (output / f"{name}.png").write_bytes(to_png(*grid))
    print(text)


def cell(name: str, seeds: Sequence[Mapping[str, Any]], digits: int = 4) -> str:
    """The mean and standard deviation over seeds, or one seed's 95% interval over examples."""
    values = [figures[name] for figures in seeds]
    if len(values) > 1:
        return f"{statistics.mean(values):.{digits}f} ± {statistics.stdev(values):.{digits}f}"
    interval = seeds[0].get("intervals", {}).get(name)
    return f"{values[0]:.{digits}f}" + (" ({:.3f} to {:.3f})".format(*interval) if interval else "")


def ratio_cell(ours: np.ndarray, theirs: np.ndarray) -> str:
    """Our losses `[seeds, N]` over theirs, with a paired 95% interval over rows and any seeds."""
    ratios = 1 + np.array(paired_difference(ours, theirs)) / theirs.mean()
    return "{:.3f} ({:.3f} to {:.3f})".format(*ratios)


def titled(title: str, draw: Draw) -> Draw:
    return lambda ax: draw(ax=ax).set_title(title)


def dots(rows: Mapping[str, Any], label: str, lines: Mapping[str, float], ax: Any) -> None:
    """Draws each row's value, low and high as a dot with a bar, and `lines` as vertical lines."""
    ax, drawn = axes(ax, label), {}
    for place, (value, low, high) in enumerate(rows.values()):
        ax.plot([low, high], [place] * 2, value, place, "o", color="C0")
    for number, (name, value) in enumerate(lines.items(), start=1):
        drawn[name] = ax.axvline(value, color=f"C{number}", linestyle="--", linewidth=1)
    ax.set_yticks(range(len(rows)), list(rows))
    ax.invert_yaxis()
    legend(ax, drawn, loc="lower right", bbox_to_anchor=(1, 1), frameon=False)


def _markdown(rows: Rows) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(row)} |" for row in lines)
