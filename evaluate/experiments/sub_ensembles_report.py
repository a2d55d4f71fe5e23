"""The tables and figures of the sub-ensembles paper, from our outcomes."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from evaluate.experiments.report import Draw, Rows, cell, titled, write_report
from evaluate.experiments.study import Outcome
from uqjax import metrics, plots
from uqjax.storage.formatting import FIGURE_NAMES

Results = dict[str, Any]
Seeds = Mapping[str, Sequence[Results]]

_SHOWN = (1, 5, 10, 15)  # The paper's choice of M.
_SCORES = {
    "error": metrics.error_rate,
    "nll": metrics.nll,
    "brier": metrics.brier_score,
    "ece": metrics.expected_calibration_error,
}
_OOD_COLUMNS = ("ood_auroc", "entropy", "ood_entropy")
# Table 1 of Valdenegro-Toro: SVHN against CIFAR-10, by M, in the order of _OOD_COLUMNS.
_PAPER = {
    ("SE-1", 1): (0.655, 0.051, 0.195),
    ("SE-1", 5): (0.957, 0.043, 0.867),
    ("SE-1", 10): (0.971, 0.042, 0.986),
    ("SE-1", 15): (0.973, 0.040, 1.009),
    ("deep ensemble", 1): (0.787, 0.054, 0.281),
    ("deep ensemble", 5): (0.986, 0.112, 1.325),
    ("deep ensemble", 10): (0.994, 0.125, 1.589),
    ("deep ensemble", 15): (0.996, 0.130, 1.665),
}


def write(
    output: Path,
    settings: Results,
    outcomes: Mapping[str, Sequence[Outcome]],
    trunks: Sequence[Outcome],
) -> None:
    """`trunks` are runs of SE-1 with different seeds."""
    results = {name: list(map(_with_curve, seeds)) for name, seeds in outcomes.items()}
    by_trunk = [{"curve": [curve[0], curve[-1]]} for curve in map(_curve, trunks)]
    first = {name: seeds[0] for name, seeds in outcomes.items()}
    tables, figures = [_scores_table(results)], _curve_plots(results) | _reliability_plots(first)
    figures["trunks"] = [
        [partial(plots.trunk_against_ensemble, {"SE-1": by_trunk}, m) for m in ("error", "nll")]
    ]
    if len(by_trunk) > 2:
        tables.append(_trunks_table(by_trunk))
    if settings["ood"]:
        tables.append(_ood_table(results))
        figures |= _ood_plots(first)
    stored = {"settings": settings, "methods": results, "trunks": by_trunk}
    write_report(output, stored, tables, figures)


def _with_curve(outcome: Outcome) -> Results:
    return outcome.figures | {"curve": _curve(outcome)}


def _curve(outcome: Outcome) -> list[Results]:
    curve = []
    for row, count in enumerate(outcome.counts):
        logits = outcome.logits[row]
        point = {n: f(logits, outcome.labels, from_logits=True) for n, f in _SCORES.items()}
        if outcome.ood_logits is not None:
            familiar, ood = _entropies(outcome, row)
            is_ood = np.repeat([0, 1], [len(familiar), len(ood)])
            auroc = metrics.auroc(np.concatenate([familiar, ood]), is_ood)
            point |= dict(zip(_OOD_COLUMNS, (auroc, familiar.mean(), ood.mean()), strict=True))
        curve.append({"num_samples": int(count)} | {n: float(v) for n, v in point.items()})
    return curve


def _entropies(outcome: Outcome, row: int) -> list[Any]:
    assert outcome.ood_logits is not None
    return [metrics.entropy(x[row], from_logits=True) for x in (outcome.logits, outcome.ood_logits)]


def _shown(members: int) -> list[int]:
    return sorted({m for m in _SHOWN if m < members} | {members})


def _scores_table(results: Seeds) -> Rows:
    names = ("error", "nll", "ece")
    rows = [["Model", "M", *map(FIGURE_NAMES.__getitem__, names), "MFLOPs", "Speed-up"]]
    for name, seeds in results.items():
        cost = seeds[0]["cost"]
        costs = f"{cost['prediction_flops'] / 1e6:.1f}", f"{cost['speedup_over_deep_ensemble']:.2f}"
        rows.append([name, str(seeds[0]["num_samples"]), *(cell(n, seeds) for n in names), *costs])
    return rows


def _trunks_table(trunks: Sequence[Results]) -> Rows:
    """Tests the claim that a better first member, and so a better trunk, gives a better SE-1."""
    titles = "First member", "SE-1", "Their correlation, with its 95% interval"
    rows = [[f"Over {len(trunks)} trunks", *titles]]
    first, last = ([each["curve"][end] for each in trunks] for end in (0, -1))
    for name in ("error", "nll"):
        found = stats.pearsonr(*([point[name] for point in end] for end in (first, last)))
        text = "{:.2f} ({:.2f} to {:.2f})".format(found.statistic, *found.confidence_interval())
        rows.append([FIGURE_NAMES[name], cell(name, first), cell(name, last), text])
    return rows


def _ood_table(results: Seeds) -> Rows:
    rows = [["Model", "M", "OOD AUROC", "Entropy, familiar", "Entropy, OOD", "*Paper, on SVHN*"]]
    for name, seeds in results.items():
        for members in _shown(len(seeds[0]["curve"])):
            points = [each["curve"][members - 1] for each in seeds]
            paper = ", ".join(f"*{value:.3f}*" for value in _PAPER.get((name, members), ()))
            rows.append([name, str(members), *(cell(n, points, 3) for n in _OOD_COLUMNS), paper])
    return rows


def _curve_plots(results: Seeds) -> dict[str, list[list[Draw]]]:
    """Of the mean over seeds."""
    means = {name: _mean(seeds) for name, seeds in results.items()}
    curve = partial(partial, plots.metric_curve)
    ensembles = {name: each for name, each in means.items() if "drop_rate" not in each}
    at_five = {name: _truncated(each, 5) for name, each in ensembles.items()}
    return {
        "members": [[curve(means, metric) for metric in ("error", "nll", "ece")]],
        "cost": [
            [curve(ensembles, metric, against=cost) for metric in ("error", "nll")]
            for cost in ("flops", "speedup")
        ],
        "radar": [[partial(plots.radar, at_five)]],
    }


def _mean(seeds: Sequence[Results]) -> Results:
    by_count = zip(*(each["curve"] for each in seeds), strict=True)
    curve = [{n: np.mean([p[n] for p in points]) for n in points[0]} for points in by_count]
    return seeds[0] | {"curve": curve}


def _truncated(results: Results, members: int) -> Results:
    """What `plots.radar` needs, for at most this many members."""
    point, cost = results["curve"][:members][-1], results["cost"]
    flops = cost["trunk_flops"] + point["num_samples"] * cost["head_flops"]
    ood = {"ood": {"auroc": point["ood_auroc"]}} if "ood_auroc" in point else {}
    return point | {"cost": {"prediction_flops": flops}} | ood


def _reliability_plots(outcomes: Mapping[str, Outcome]) -> dict[str, list[list[Draw]]]:
    panels = []
    for name, each in outcomes.items():
        if "drop_rate" not in each.figures:
            logits = {f"M = {m}": each.logits[m - 1] for m in _shown(len(each.counts))}
            options: Results = {"num_bins": 7, "from_logits": True}
            draw = partial(plots.reliability_diagram, logits, each.labels, **options)
            panels.append(titled(name, draw))
    whole = {name: each.logits[-1] for name, each in outcomes.items()}
    risk = partial(plots.risk_coverage, whole, each.labels, from_logits=True)
    return {"reliability": [panels], "risk": [[risk]]}


def _ood_plots(outcomes: Mapping[str, Outcome]) -> dict[str, list[list[Draw]]]:
    pairs = {name: _entropies(each, -1) for name, each in outcomes.items()}
    densities = [
        titled(name, partial(plots.entropy_densities, {"familiar": familiar, "OOD": ood}))
        for name, (familiar, ood) in pairs.items()
        if name in ("SE-1", "deep ensemble")
    ]
    return {"ood": [[partial(plots.roc, pairs), *densities]]}
