"""The figures of a comparison: each row's means and spreads over seeds, and its differences."""

import math
from typing import Any

import numpy as np

from uqjax.comparison.entries import Entry
from uqjax.comparison.groups import Groups
from uqjax.errors import InputError
from uqjax.evaluation.intervals import paired_difference
from uqjax.evaluation.scoring import UNDER_CORRUPTION, Results
from uqjax.tasks.losses import by_example

SCORES = ("error", "rmse", "nll", "crps", "brier", "ece")
OOD, CORRUPTED = "ood_auroc", "corrupted_"
# These name the score behind the results' plain `auroc`.
_TOTAL = ("entropy", "variance")
Record = dict[str, Any]


def scores_of(results: Results, ood_score: str | None = None) -> dict[str, float]:
    """Picks the raw scores that tables show. `ood_auroc` repeats the AUROC of the first OOD set."""
    scores = {name: results[name] for name in SCORES if name in results}
    key = "auroc" if ood_score in (None, *_TOTAL) else f"auroc_{ood_score}"
    named = {f"{OOD} {name}": ood for name, ood in results.get("ood_sets", {}).items()}
    scores |= {
        n: ood[key] for n, ood in ({OOD: results.get("ood", {})} | named).items() if key in ood
    }
    under = results.get("corruptions", {})
    scores |= {CORRUPTED + name: under[name] for name in UNDER_CORRUPTION if name in under}
    return {name: math.inf if value is None else value for name, value in scores.items()}


def as_predicted(results: Results) -> Results:
    """Replaces the raw figures by the calibrated ones. A file's results have only raw ones."""
    predicted = results | results.get("calibrated", {})
    if "corruptions" in results:
        predicted["corruptions"] = as_predicted(results["corruptions"])
    return predicted


def records(groups: Groups, ood_score: str | None = None) -> list[Record]:
    """Returns a record for each row. All but the first have their differences from the first."""
    _check_ood_score([entry.results for group in groups.values() for entry in group], ood_score)
    rows, (first_name, first) = [], next(iter(groups.items()))
    for name, entries in groups.items():
        every = [entry.results for entry in entries]
        results = as_predicted(every[0])  # The cost is that of `predict`.
        row = {"name": name, "model": results.get("model"), "seeds": len(entries)}
        row |= _raw_and_calibrated(every, ood_score) | {"num_samples": results["num_samples"]}
        row |= {key: results.get("cost", {}).get(key) for key in ("prediction_flops", "parameters")}
        row["runs"] = [entry.source for entry in entries]
        if ood_score:
            row["ood_score"] = ood_score
        if all("corruptions" in each for each in every):
            tables = [each["corruptions"]["by_severity"] for each in every]
            row["by_severity"] = {s: _raw_and_calibrated([t[s] for t in tables]) for s in tables[0]}
        if entries is not first:
            row["paired"] = {"minus": first_name} | _differences(entries, first)
        rows.append(row)
    return rows


def _check_ood_score(every: list[Results], ood_score: str | None) -> None:
    if ood_score is None:
        return
    keys = dict.fromkeys(key for results in every for key in results.get("ood", ()))
    if not keys:
        raise InputError("ood_score needs unfamiliar inputs to detect, so add --ood.")
    known = [key.removeprefix("auroc_") for key in keys if key in _TOTAL or "auroc_" in key]
    if ood_score not in known:
        raise InputError(f"No row has the OOD score {ood_score!r}. Use one of {', '.join(known)}.")


def _raw_and_calibrated(every: list[Results], ood_score: str | None = None) -> Record:
    def columns(runs: list[Results]) -> Record:
        summary = mean_and_std([scores_of(each, ood_score) for each in runs])
        found: Record = {}
        for score, mean in summary["mean"].items():
            found |= {score: mean, f"{score}_std": summary["std"][score]}
        return found

    return columns(every) | {"calibrated": columns(list(map(as_predicted, every)))}


def mean_and_std(scores: list[dict[str, float]]) -> Results:
    """Returns the `mean` and the sample `std` over runs, of each score that all runs have."""
    shared = (name for name in scores[0] if all(name in each for each in scores))
    columns = {name: [each[name] for each in scores] for name in shared}
    return {
        "mean": {name: float(np.mean(x)) for name, x in columns.items()},
        "std": {n: float(np.std(x, ddof=1)) if len(x) > 1 else None for n, x in columns.items()},
    }


def _differences(ours: list[Entry], theirs: list[Entry]) -> Record:
    """Returns the paired differences of the calibrated losses, with 95% intervals."""

    def losses(runs: list[Entry]) -> dict[str, np.ndarray]:
        each = [by_example(p.task, p.calibrated, p.targets) for p in (r.predictions for r in runs)]
        names = (name for name in ("error", "mse", "nll", "brier") if name in each[0])
        return {name: np.array([values[name] for values in each]) for name in names}

    own = losses(ours)
    found = {name: paired_difference(own[name], values) for name, values in losses(theirs).items()}
    return {
        "difference": {name: mean for name, (mean, *_) in found.items()},
        "intervals": {name: interval for name, (_, *interval) in found.items()},
    }
