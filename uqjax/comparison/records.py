"""The figures of a comparison: each row's means and spreads over seeds, and its differences."""

import math
from typing import Any

import numpy as np

from uqjax.comparison.entries import Entry
from uqjax.comparison.groups import Groups
from uqjax.errors import InputError
from uqjax.evaluation.intervals import paired_difference
from uqjax.evaluation.scoring import UNDER_CORRUPTION, Results, by_example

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
    """Puts the figures of what `predict` gives in place of the raw ones. A file has only those."""
    under = (
        {"corruptions": as_predicted(results["corruptions"])} if "corruptions" in results else {}
    )
    return results | results.get("calibrated", {}) | under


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
        row |= {"ood_score": ood_score} if ood_score else {}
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
    raw = _mean_and_std([scores_of(each, ood_score) for each in every])
    calibrated = _mean_and_std([scores_of(as_predicted(each), ood_score) for each in every])
    return raw | {"calibrated": calibrated}


def _mean_and_std(scores: list[dict[str, float]]) -> Record:
    found: Record = {}
    for score in (score for score in scores[0] if all(score in each for each in scores)):
        values = [each[score] for each in scores]
        found[score] = float(np.mean(values))
        found[f"{score}_std"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return found


def _differences(ours: list[Entry], theirs: list[Entry]) -> Record:
    """Subtracts what `predict` gives, example by example, with 95% intervals."""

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
