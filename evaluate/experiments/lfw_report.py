"""The tables and plots of the experiment on LFW. They hold figures only, and no faces."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evaluate.experiments.lfw_figures import Columns, Figures, rejected_shares, resampled
from evaluate.experiments.report import Rows, write_report
from uqjax.plots._axes import axes, legend

# Each row of the table: the figure, its place in a curve, its title and its format.
_ROWS = (
    ("eer", (), "Equal error rate", ".1%"),
    ("far", (), "False accept rate", ".3%"),
    ("frr", (), "False reject rate", ".1%"),
    ("entropy_near", (), "Entropy near the threshold", ".3f"),
    ("entropy_genuine", (), "Entropy of genuine pairs", ".3f"),
    ("entropy_genuine_right", (), "Entropy of rightly accepted pairs", ".3f"),
    ("entropy_genuine_wrong", (), "Entropy of wrongly rejected pairs", ".3f"),
    ("entropy_impostor", (), "Entropy of impostor pairs", ".4f"),
    ("entropy_impostor_wrong", (), "Entropy of wrongly accepted pairs", ".3f"),
    ("morph_entropy", (0,), "Impostor's entropy on morphs at 0.1", ".3f"),
    ("morph_entropy", (4,), "Impostor's entropy on morphs at 0.5", ".3f"),
    ("morph_entropy", (8,), "Impostor's entropy on morphs at 0.9", ".3f"),
    ("morph_rise", (), "Rise of that entropy from 0.1 to 0.5", ".3f"),
    ("frr_by_entropy", (4,), "False reject rate after declining {frr} by entropy", ".1%"),
    ("frr_by_margin", (4,), "False reject rate after declining {frr} by margin", ".1%"),
    ("far_by_entropy", (2,), "False accept rate after declining {far} by entropy", ".3%"),
    ("far_by_margin", (2,), "False accept rate after declining {far} by margin", ".3%"),
)


def write(output: Path, settings: dict[str, Any], outcomes: Mapping[str, Columns]) -> None:
    """`outcomes` has the model of few people first, and then that of many."""
    models = {name: resampled(outcome, settings["far"]) for name, outcome in outcomes.items()}
    for figures in models.values():
        figures["morph_rise"] = figures["morph_entropy"][:, 4] - figures["morph_entropy"][:, 0]
    few, many = models.values()
    columns = models | {"Difference": {name: many[name] - few[name] for name in few}}
    first, shares = next(iter(outcomes.values())), rejected_shares(settings["far"])
    factors, genuine = np.unique(first["morph_factor"]), first["genuine"]
    results = {
        "settings": settings,
        "pairs": {"genuine": int(genuine.sum()), "impostor": int((~genuine).sum())},
        "threshold_is_supported": bool(first["threshold_is_supported"]),
        "thresholds": {name: float(each["threshold"]) for name, each in outcomes.items()},
        "factors": factors.tolist(),
        "declined": {rate: each.round(8).tolist() for rate, each in shares.items()},
        "figures": {
            model: {name: _summary(values) for name, values in figures.items()}
            for model, figures in columns.items()
        },
    }
    table = _table(results["figures"], results["threshold_is_supported"], shares)
    of_morphs = partial(partial, _curves, models, factors, "blending factor (the impostor's share)")
    entropies = {"morph_entropy": "impostor", "morph_accomplice_entropy": "accomplice"}
    rates = {
        "morph_accuracy": "impostor rejected",
        "morph_accomplice_accepted": "accomplice accepted",
    }
    rejection = [
        partial(
            _curves,
            models,
            shares[rate],
            f"share of {kind} pairs declined",
            f"false {error} rate among the others",
            {f"{rate}_by_{name}": f"by {name}" for name in ("entropy", "margin")},
        )
        for rate, kind, error in (("frr", "genuine", "reject"), ("far", "impostor", "accept"))
    ]
    plots = {
        "morphs": [[of_morphs("entropy, in bits", entropies), of_morphs("rate", rates)]],
        "rejection": [rejection],
    }
    write_report(output, results, [table], plots)


def _summary(values: np.ndarray) -> dict[str, Any]:
    low, high = np.nanquantile(values[1:], [0.025, 0.975], axis=0)
    return {"value": values[0].tolist(), "low": low.tolist(), "high": high.tolist()}


def _table(
    columns: Mapping[str, Any], is_supported: bool, shares: Mapping[str, np.ndarray]
) -> Rows:
    rows = [["Figure", *columns]]
    for name, place, title, form in _ROWS:
        template = f"{{:{form}}} ({{:{form}}} to {{:{form}}})"
        summaries = (figures[name].values() for figures in columns.values())
        cells = (template.format(*(np.array(x)[place] for x in each)) for each in summaries)
        flag = " (too few pairs set the threshold)" * (name == "far" and not is_supported)
        declined = {
            rate: f"{100 * each[place]:g}%"
            for rate, each in shares.items()
            if rate in name and place
        }
        rows.append([title.format(**declined) + flag, *cells])
    return rows


def _curves(
    models: Mapping[str, Figures],
    x: np.ndarray,
    xlabel: str,
    ylabel: str,
    curves: Mapping[str, str],
    ax: Any,
) -> None:
    """Draws two curves for each model, with their 95% intervals as bands."""
    ax, lines = axes(ax, xlabel, ylabel), {}
    for number, (model, figures) in enumerate(models.items()):
        for (name, label), style in zip(curves.items(), ("o-", "s--"), strict=True):
            value, low, high = _summary(figures[name]).values()
            (lines[f"{model}, {label}"],) = ax.plot(x, value, style, color=f"C{number}", ms=4)
            ax.fill_between(x, low, high, color=f"C{number}", alpha=0.12, linewidth=0)
    legend(ax, lines, loc="upper center", bbox_to_anchor=(0.5, -0.16), frameon=False)
