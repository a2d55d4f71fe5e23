"""An experiment's files: its results as JSON, its tables as Markdown, and its plots."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from uqjax.plots._axes import to_png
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


def titled(title: str, draw: Draw) -> Draw:
    return lambda ax: draw(ax=ax).set_title(title)


def _markdown(rows: Rows) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(row)} |" for row in lines)
