"""Fits the confidence below which a classifier abstains, or says how many rows that would take."""

import math
import warnings
from typing import Any

import numpy as np
from jax import Array
from scipy import special

from uqjax import calibration

# The chance that validation rows lead to a threshold with too high a risk.
DELTA = 0.1


def fit_abstention(
    prediction: Any, is_wrong: Array | np.ndarray, independent: np.ndarray, risk: float
) -> dict[str, Any]:
    """Fits the decision on the `independent` rows that `prediction` does not find unfamiliar."""
    familiar = True if prediction.unfamiliar is None else ~prediction.unfamiliar
    rows = map(np.asarray, (prediction.confidence, is_wrong, independent & familiar))
    return {"risk": risk, "threshold": _threshold(*rows, risk=risk)}


def _threshold(
    confidence: np.ndarray, is_wrong: np.ndarray, where: np.ndarray, *, risk: float
) -> float:
    """Returns the threshold for the rows `where`. It is infinite if they cannot show the risk."""
    # Each row is put as one of two classes, of which the first is answered.
    answers = np.broadcast_to(np.array([1, 0], np.float32), (len(confidence), 2))
    with warnings.catch_warnings(action="ignore"):
        threshold = calibration.risk_control_threshold(
            answers, np.int32(is_wrong), risk=risk, delta=DELTA, confidence=confidence, where=where
        )
    if np.isinf(threshold):
        needed = rows_needed(is_wrong[where][np.argsort(-confidence[where])], risk)
        remedy = "Even their surest answers are wrong too often, so raise target_risk"
        if math.isfinite(needed):
            # Rounded to two digits, as it rests on the error rate of these rows.
            count = float(f"{max(needed / where.mean(), 1.2 * len(where)):.2g}")
            remedy = f"That would take about {count:,.0f} rows. Use more, or raise target_risk"
        warnings.warn(
            f"These {len(where):,} rows cannot show a risk of {100 * risk:g}% with "
            f"{1 - DELTA:.0%} probability, so nothing is answered. {remedy}.",
            stacklevel=2,
        )
    return max(float(threshold), 0)


def rows_needed(is_wrong: np.ndarray, risk: float) -> float:
    """Estimates how many rows like these, which go from the surest down, would show the risk."""
    counts = np.arange(1, len(is_wrong) + 1)
    rates = is_wrong.cumsum() / counts
    # By Chernoff's bound, each answer gives this much evidence against a risk that is too high.
    evidence = special.rel_entr(rates, risk) + special.rel_entr(1 - rates, 1 - risk)
    best = (np.where(rates < risk, evidence, 0) * counts / len(counts)).max()
    return -math.log(DELTA / 2) / best if best > 0 else math.inf
