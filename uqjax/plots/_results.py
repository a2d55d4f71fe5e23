"""Figures from the results of `uqjax.evaluate`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from uqjax.plots._axes import axes, diagonal, legend
from uqjax.storage.formatting import FIGURE_NAMES

_X_LABELS = {
    "num_samples": "members or passes",
    "flops": "MFLOPs for one example",
    "speedup": "speed-up over a deep ensemble",
}


def metric_curve(
    results: Mapping[str, Mapping[str, Any]],
    metric: str = "nll",
    *,
    against: Literal["num_samples", "flops", "speedup"] = "num_samples",
    ax: Axes | None = None,
) -> Axes:
    """Draws `metric` as members or passes are added, from results of `uqjax.evaluate`.

    `metric` is a key of the entries of their `curve`, such as `"error"` or `"ood_auroc"`.
    `against` is `"num_samples"`, or for built-in networks `"flops"` or `"speedup"`.
    """
    if against not in _X_LABELS:
        raise ValueError(f"against must be one of {', '.join(_X_LABELS)}, not {against!r}.")
    ax, entries = axes(ax, _X_LABELS[against], FIGURE_NAMES.get(metric, metric)), {}
    for name, each in results.items():
        x = counts = np.array([point["num_samples"] for point in each["curve"]])
        if against != "num_samples":
            trunk, head = each["cost"]["trunk_flops"], each["cost"]["head_flops"]
            flops = trunk + counts * head
            x = flops / 1e6 if against == "flops" else counts * (trunk + head) / flops
        y = [point[metric] for point in each["curve"]]
        # A single pass is one point, which another curve would cover.
        (entries[name],) = ax.plot(x, y, "o-", markersize=4 if len(y) > 1 else 9)
    if ax.dataLim.x1 > 16 * ax.dataLim.x0:
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(NullFormatter())
    elif against == "num_samples":
        ax.locator_params(axis="x", integer=True)
    if metric == "error":
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    return legend(ax, entries)


def severity_curve(
    results: Mapping[str, Sequence[Mapping[str, Any]]],
    metric: str = "nll",
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draws the `metric` of what `predict` gives, on clean images and at each severity.

    Each name has a list of results of `uqjax.evaluate(..., corruptions=True)`, such as one for each
    seed. The line is their mean, and the band one standard deviation.
    """
    ax, entries = axes(ax, "severity of the corruptions", FIGURE_NAMES.get(metric, metric)), {}
    for name, runs in results.items():
        steps = ([run, *run["corruptions"]["by_severity"].values()] for run in runs)
        y = np.array([[step.get("calibrated", step)[metric] for step in each] for each in steps])
        x, mean = np.arange(y.shape[1]), y.mean(axis=0)
        (entries[name],) = ax.plot(x, mean, "o-", markersize=4)
        if len(y) > 1:
            std, colour = y.std(axis=0, ddof=1), entries[name].get_color()
            ax.fill_between(x, mean - std, mean + std, color=colour, alpha=0.2, linewidth=0)
        ax.set_xticks(x, ["clean", *map(str, x[1:])])
    if metric == "error":
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    return legend(ax, entries)


def trunk_against_ensemble(
    results: Mapping[str, Sequence[Mapping[str, Any]]],
    metric: str = "nll",
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draws the whole ensemble's `metric` against its first member's, with a point for each run.

    Each name has a list of results of `uqjax.evaluate`, such as one for each seed.
    """
    label = FIGURE_NAMES.get(metric, metric)
    ax, entries = axes(ax, f"{label} of the first member", f"{label} of the ensemble"), {}
    for name, runs in results.items():
        first, whole = ([run["curve"][i][metric] for run in runs] for i in (0, -1))
        entries[name] = ax.scatter(first, whole)
    low, high = min(ax.dataLim.min), max(ax.dataLim.max)
    margin = 0.15 * (high - low) or 0.1
    ax.set(xlim=(low - margin, high + margin), ylim=(low - margin, high + margin))
    diagonal(ax, low)
    return legend(ax, entries)


def radar(results: Mapping[str, Mapping[str, Any]], *, ax: Axes | None = None) -> Axes:
    """Draws classification scores, OOD AUROC and FLOPs relative to the best model's, which is 1.

    It takes results of `uqjax.evaluate` for built-in networks. AUROC shows if all have it.
    """
    every = list(results.values())
    lower_is_better = {
        FIGURE_NAMES[n]: [r[n] for r in every] for n in ("error", "nll", "brier", "ece")
    }
    lower_is_better["FLOPs"] = [r["cost"]["prediction_flops"] for r in every]
    spokes = {
        name: [min(values) / value if value else 1.0 for value in values]
        for name, values in lower_is_better.items()
    }
    if all("ood" in r for r in every):
        aurocs = [r["ood"]["auroc"] for r in every]
        spokes[FIGURE_NAMES["ood_auroc"]] = [auroc / max(aurocs) for auroc in aurocs]

    # Drawn on ordinary axes, so that it fits into any grid of subplots.
    ax, entries = axes(ax), {}
    angles = np.linspace(0, 2 * np.pi, len(spokes) + 1)
    x, y = np.sin(angles), np.cos(angles)
    for ring in (0.25, 0.5, 0.75, 1):
        ax.plot(ring * x, ring * y, color="0.85", linewidth=0.8)
        ax.text(0.03, ring - 0.03, f"{ring:g}", fontsize="x-small", color="0.5", va="top")
    for i, spoke in enumerate(spokes):
        ax.plot([0, x[i]], [0, y[i]], color="0.85", linewidth=0.8)
        side = "center" if abs(x[i]) < 0.1 else "left" if x[i] > 0 else "right"
        ax.text(1.08 * x[i], 1.12 * y[i], spoke, ha=side, va="center")
    for name, radii in zip(results, np.array(list(spokes.values())).T, strict=True):
        closed = np.append(radii, radii[0])
        (entries[name],) = ax.plot(closed * x, closed * y)
    ax.set(aspect="equal", xlim=(-1.5, 1.5), ylim=(-1.2, 1.2))
    ax.set_axis_off()
    return legend(ax, entries, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, frameon=False)
