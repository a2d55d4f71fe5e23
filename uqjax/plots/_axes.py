"""The look that all figures share."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

_SIZE = (4.8, 4.2)


def axes(ax: Axes | None, xlabel: str = "", ylabel: str = "") -> Axes:
    """Labels and styles `ax`, or new axes if it is None."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure(figsize=_SIZE, layout="constrained").add_subplot()
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    ax.locator_params(axis="x", nbins=5)
    return ax


def diagonal(ax: Axes, through: float = 0.5) -> None:
    ax.axline((through, through), slope=1, color="0.5", linestyle="--", linewidth=1, zorder=0)


def caption(ax: Axes, x: float, y: float, text: str) -> None:
    """Writes a user's text, as it is, centred below the point `(x, y)`."""
    ax.text(x, y, text, ha="center", va="top", size="small", parse_math=False)


def legend(ax: Axes, entries: dict[str, Any], **options: Any) -> Axes:
    """Adds a legend with names as they are: matplotlib would drop `_a` and typeset `$a$`."""
    box = ax.legend(entries.values(), [""] * len(entries), fontsize="small", **options)
    for text, name in zip(box.get_texts(), entries, strict=True):
        text.set(text=name, parse_math=False)
    return ax


def to_png(*rows: Sequence[Callable[..., Any]], size: tuple[float, float] = _SIZE) -> bytes:
    """Draws a grid of panels as a PNG file."""
    return to_file(rows, size, format="png", metadata={"Software": None})


def to_file(
    rows: Sequence[Sequence[Callable[..., Any]]], size: tuple[float, float] = _SIZE, **saving: Any
) -> bytes:
    """Draws a grid of panels without pyplot, so that no window opens. `saving` is for `savefig`."""
    shape, file = (len(rows), len(rows[0])), io.BytesIO()
    figure = Figure(figsize=(size[0] * shape[1], size[1] * shape[0]), layout="constrained")
    for row, places in zip(rows, figure.subplots(*shape, squeeze=False), strict=True):
        for draw, ax in zip(row, places, strict=True):
            draw(ax=ax)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # It warns for each character.
        dpi = 150 if shape == (1, 1) else 100
        figure.savefig(file, dpi=dpi, bbox_inches="tight", **saving)
    return file.getvalue()
