"""Figures of single examples, with one model's predictions for them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from jax.typing import ArrayLike
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from uqjax import metrics
from uqjax.plots._axes import axes, caption, legend

_MAX_CAPTION_WIDTH = 14


def regression_bands(
    x: ArrayLike,
    samples: metrics.Gaussian,
    *,
    data: tuple[ArrayLike, ArrayLike] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draws the mean against one input `x` `[N]`, with bands of two standard deviations.

    `samples` is a `Gaussian` of `[S, N, 1]`. `data` is a pair of inputs and targets, to show as
    points.
    """
    x, (mean, variance) = np.ravel(x), map(np.ravel, metrics.mixture_moments(samples))
    if len(x) != len(mean):
        raise ValueError("Bands need one input and one target for each example.")
    ax, order = axes(ax, "input", "target"), np.argsort(x)
    entries: dict[str, Artist] = {}
    bands = {"± 2 std, total": variance}
    if len(samples.mean) > 1:
        bands["± 2 std, aleatoric"] = np.ravel(metrics.aleatoric_variance(samples))
    for (name, band), colour in zip(bands.items(), ("C0", "C1"), strict=False):
        low, high = ((mean + sign * 2 * np.sqrt(band))[order] for sign in (-1, 1))
        entries[name] = ax.fill_between(x[order], low, high, color=colour, alpha=0.35, linewidth=0)
    if data is not None:
        inputs, targets = map(np.ravel, data)
        entries["data"] = ax.scatter(inputs, targets, s=3, color="0.2", alpha=0.5, linewidth=0)
    (entries["mean"],) = ax.plot(x[order], mean[order], color="C0")
    return legend(ax, entries)


def most_uncertain(
    images: ArrayLike,
    uncertainty: ArrayLike,
    *,
    captions: Sequence[str] | None = None,
    count: int = 12,
    ax: Axes | None = None,
) -> Axes:
    """Shows the `count` images `[N, H, W, C]` of highest `uncertainty` `[N]`, in reading order.

    `captions` has one text for each of the N images; by default their uncertainty.
    """
    images, uncertainty = np.asarray(images), np.asarray(uncertainty)
    if len(images) != len(uncertainty):
        raise ValueError(f"There are {len(images)} images but {len(uncertainty)} uncertainties.")
    rows = np.argsort(-uncertainty, kind="stable")[:count]
    texts = (f"{uncertainty[row]:.2f}" if captions is None else captions[row] for row in rows)
    lines = [[line[:_MAX_CAPTION_WIDTH] for line in text.splitlines()] for text in texts]
    return _grid(images[rows], lines, math.ceil(math.sqrt(len(rows))), 1.5, axes(ax))


def suspect_images(images: np.ndarray, columns: Mapping[str, np.ndarray], ax: Axes) -> None:
    """Shows the images of the first rows of `label_issues`, with what those rows say."""

    def short(text: str, width: int) -> str:  # The end of a path says the most.
        return text if len(text) <= width else f"…{text[1 - width :]}"

    def caption_of(name: str, label: str, suggestion: str, score: float) -> list[str]:
        verdict = "no better class" if suggestion == label else f"rather: {suggestion[:12]}"
        return [short(name, 20), f"label: {label[:13]}", verdict, f"score {score:.2f}"]

    lines = list(map(caption_of, *(column[: len(images)] for column in columns.values())))
    _grid(images, lines, min(len(images), 6), 1.7, ax)


def _grid(images: np.ndarray, lines: list[list[str]], width: int, step: float, ax: Axes) -> Axes:
    """Draws `width` images in each row, with lines of text below each. A row is `step` high."""
    shown = images.reshape(*images.shape[:3], -1).astype(float)
    shown = (shown - shown.min()) / (np.ptp(shown) or 1)
    shown = shown[..., :3] if shown.shape[-1] >= 3 else shown[..., 0]
    for i, (image, own) in enumerate(zip(shown, lines, strict=True)):
        left, top = 1.2 * (i % width), step * (i // width)
        extent = (left, left + 1, top + 1, top)
        ax.imshow(image, extent=extent, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        caption(ax, left + 0.5, top + 1.05, "\n".join(own))
    ax.set(xlim=(-0.1, 1.2 * width - 0.1), ylim=(step * math.ceil(len(shown) / width), 0))
    ax.set_axis_off()
    return ax


def titled_rows(rows: Mapping[str, tuple[np.ndarray, Sequence[str]]], ax: Axes) -> None:
    """Draws rows of grey images from 0 to 255, with a title above and a caption below each."""
    for number, (title, (images, captions)) in enumerate(rows.items()):
        top = 2.2 * number
        ax.text(0, top - 0.12, title, weight="bold")
        for place, (image, text) in enumerate(zip(images, captions, strict=True)):
            extent = (1.2 * place, 1.2 * place + 1, top + 1, top)
            ax.imshow(image[..., 0], extent=extent, cmap="gray", vmin=0, vmax=255)
            caption(ax, 1.2 * place + 0.5, top + 1.08, text)
    width = 1.2 * max(len(captions) for _, captions in rows.values())
    ax.set(xlim=(0, width), ylim=(2.2 * len(rows) - 0.7, -0.5))
    ax.set_axis_off()
