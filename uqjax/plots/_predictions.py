"""Figures from several models' predictions or uncertainties."""

from collections.abc import Mapping, Sequence

import numpy as np
from jax.typing import ArrayLike
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from uqjax import metrics
from uqjax.plots._axes import axes, diagonal, legend

_ENTROPY = "predictive entropy (nats)"


def reliability_diagram(
    probs: Mapping[str, ArrayLike],
    labels: ArrayLike,
    *,
    num_bins: int = 15,
    from_logits: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draws accuracy against confidence for predictions `[N, C]`, with 95% intervals and ECE."""
    ax, entries = axes(ax, "confidence", "accuracy"), {}
    for name, each in probs.items():
        curve = np.array(
            metrics.reliability_curve(each, labels, num_bins=num_bins, from_logits=from_logits)
        )
        count, confidence, accuracy, low, high = curve[:, curve[0] > 0]
        ece = np.average(abs(accuracy - confidence), weights=count)
        (line,) = ax.plot(confidence, accuracy, marker="o", markersize=3)
        ax.vlines(confidence, low, high, color=line.get_color(), alpha=0.3)
        entries[f"{name} (ECE {ece:.3f})"] = line
    diagonal(ax)
    ax.set(xlim=(0, 1.02), ylim=(-0.02, 1.02))
    return legend(ax, entries)


def regression_calibration(
    predictions: Mapping[str, metrics.Gaussian], targets: ArrayLike, *, ax: Axes | None = None
) -> Axes:
    """Draws the coverage of central intervals against their level, for Gaussians `[N, D]`."""
    ax, levels, entries = axes(ax, "level", "coverage"), np.linspace(0, 1, 41), {}
    for name, each in predictions.items():
        (entries[name],) = ax.plot(
            levels, metrics.regression_calibration_curve(each, targets, levels)
        )
    diagonal(ax)
    return legend(ax, entries)


def risk_coverage(
    probs: Mapping[str, ArrayLike],
    labels: ArrayLike,
    *,
    from_logits: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draws the error rate against the share answered, for predictions `[N, C]`, with its area."""
    ax, entries = axes(ax, "share of examples answered", "error rate among those"), {}
    for name, each in probs.items():
        _, coverage, risk = metrics.risk_coverage_curve(each, labels, from_logits=from_logits)
        (entries[f"{name} (area {risk.mean():.4f})"],) = ax.plot(coverage, risk)
    ax.set_xlim(0, 1)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return legend(ax, entries)


def roc(scores: Mapping[str, Sequence[ArrayLike]], *, ax: Axes | None = None) -> Axes:
    """Draws ROC curves from pairs of scores (familiar, OOD), with OOD as the positive class."""
    ax, entries = axes(ax, "share of familiar inputs flagged", "share of OOD inputs flagged"), {}
    for name, pair in scores.items():
        pooled, is_ood = np.concatenate(pair), np.repeat([0, 1], list(map(np.size, pair)))
        label = f"{name} (AUROC {metrics.auroc(pooled, is_ood):.3f})"
        (entries[label],) = ax.plot(*metrics.roc_curve(pooled, is_ood)[:2])
    diagonal(ax)
    return legend(ax, entries, loc="lower right")


def entropy_cdf(entropies: Mapping[str, ArrayLike], *, ax: Axes | None = None) -> Axes:
    """Draws the empirical distribution function of entropies `[N]`."""
    ax = axes(ax, _ENTROPY, "share of inputs at or below")
    return legend(ax, {name: ax.ecdf(np.asarray(each)) for name, each in entropies.items()})


def entropy_densities(entropies: Mapping[str, ArrayLike], *, ax: Axes | None = None) -> Axes:
    """Draws histograms of entropies `[N]` on shared bins, on a log scale as most are near 0."""
    ax, entries = axes(ax, _ENTROPY, "density"), {}
    edges = np.histogram_bin_edges(np.concatenate(list(entropies.values())), 30)
    for name, each in entropies.items():
        density, _ = np.histogram(np.asarray(each), edges, density=True)
        entries[name] = ax.stairs(density, edges, fill=True, alpha=0.5)
    ax.set_yscale("log")
    return legend(ax, entries)
