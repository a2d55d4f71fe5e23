"""Figures of face verification and of morphing attacks on it."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from jax.typing import ArrayLike
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from uqjax import metrics
from uqjax.plots._axes import axes, caption, legend

_STYLES = (("-", "o"), ("--", "s"), (":", "^"), ("-.", "v"))


def image_row(images: Mapping[str, ArrayLike], *, ax: Axes | None = None) -> Axes:
    """Shows images side by side over their names, such as an impostor, a morph and an accomplice.

    Each is `[H, W]` or `[H, W, C]`, in integers from 0 to 255 or floats from 0 to 1.
    """
    ax, left = axes(ax), 0.0
    for name, each in images.items():
        image = np.atleast_3d(each)
        image = image / 255 if np.issubdtype(image.dtype, np.integer) else image
        right = left + image.shape[1] / image.shape[0]
        ax.imshow(image, extent=(left, right, 1, 0), cmap="gray", vmin=0, vmax=1)
        caption(ax, (left + right) / 2, 1.05, name)
        left = right + 0.05
    ax.set(xlim=(-0.05, left), ylim=(1.2, 0))
    ax.set_axis_off()
    return ax


def attack_curves(
    factors: ArrayLike, curves: Mapping[str, Mapping[str, ArrayLike]], *, ax: Axes | None = None
) -> Axes:
    """Draws rates and entropies in bits `[F]` against a morphing attack's blending factor `[F]`.

    `curves` has named curves for each model, as in `{"small": {"accuracy": a, "entropy": h}}`.
    Models differ in colour, and their curves in style.
    """
    ax = axes(ax, "blending factor (the impostor's share)", "rate, or entropy in bits")
    names = dict.fromkeys(name for each in curves.values() for name in each)
    styles: dict[str, dict[str, Any]] = {
        name: {"linestyle": line, "marker": marker, "markersize": 4}
        for name, (line, marker) in zip(names, itertools.cycle(_STYLES))
    }
    order, entries = np.argsort(np.asarray(factors)), {}
    for i, (model, each) in enumerate(curves.items()):
        entries[model] = Line2D([], [], color=f"C{i}", linewidth=6)
        for name, values in each.items():
            if np.shape(values) != order.shape:
                raise ValueError(f"{name} of {model} must have one value for each factor.")
            x, y = (np.asarray(v)[order] for v in (factors, values))
            ax.plot(x, y, color=f"C{i}", **styles[name])
    entries |= {name: Line2D([], [], color="0.3", **style) for name, style in styles.items()}
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    # The curves cross the whole plot, and leave no room inside it.
    below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.18), "frameon": False}
    return legend(ax, entries, ncols=2, handlelength=3, **below)


def score_distributions(
    scores: Mapping[str, ArrayLike], threshold: float, *, ax: Axes | None = None
) -> Axes:
    """Draws histograms of single pairs' `cosine_scores` `[T, T]`, with each decision's entropy."""
    ax = axes(ax, "cosine score", "share of sampled scores")
    flat = {name: np.ravel(each) for name, each in scores.items()}
    fractions = {name: metrics.accepted_fraction(x[None], threshold) for name, x in flat.items()}
    edges = np.histogram_bin_edges(np.concatenate([*flat.values(), [float(threshold)]]), 40)
    entries: dict[str, Artist] = {}
    for name, fraction in fractions.items():
        label = f"{name} ({fraction:.0%} accepted, {metrics.binary_entropy(fraction):.2f} bits)"
        shares = np.histogram(flat[name], edges)[0] / flat[name].size
        entries[label] = ax.stairs(shares, edges, fill=True, alpha=0.5)
    entries["threshold"] = ax.axvline(float(threshold), color="0.2", linestyle="--", linewidth=1)
    ax.margins(y=0.15 * len(entries))  # Room for the legend.
    return legend(ax, entries, loc="upper left")
