"""Abstention: fits the confidence below which a classifier does not answer, and applies it."""

import math
import warnings
from typing import Any

import numpy as np
from jax import Array
from scipy import special

from uqjax import calibration

# The probability, over validation sets, that the fitted threshold misses the target risk.
DELTA = 0.1


def fit_abstention(
    prediction: Any, is_wrong: Array | np.ndarray, independent: np.ndarray, risk: float
) -> dict[str, Any]:
    """Fits the decision on the `independent` rows that `prediction` does not find unfamiliar."""
    familiar = True if prediction.unfamiliar is None else ~prediction.unfamiliar
    rows = map(np.asarray, (prediction.confidence, is_wrong, independent & familiar))
    return {"risk": risk, "threshold": _threshold(*rows, risk=risk)}


def abstains(prediction: Any, threshold: Array) -> Array:
    """Marks the inputs `[N]` that get no answer: the unsure ones, and any unfamiliar ones."""
    unsure = prediction.confidence < threshold
    return unsure if prediction.unfamiliar is None else unsure | prediction.unfamiliar


def score_abstention(prediction: Any, is_wrong: Array | np.ndarray) -> dict[str, Any]:
    """Returns the share of the rows that are answered, and the error rate among those."""
    wrong = is_wrong[~prediction.abstain]
    return {"answered": len(wrong) / len(is_wrong), "risk": wrong.sum() / max(len(wrong), 1)}


def _threshold(
    confidence: np.ndarray, is_wrong: np.ndarray, where: np.ndarray, *, risk: float
) -> float:
    """Returns the threshold for the rows `where`. It is infinite if they cannot show the risk."""
    # Posed as two classes: the answer is always class 0, and a wrong row has the label 1.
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
    """Estimates how many rows it takes to certify `risk`. `is_wrong` has the surest row first."""
    counts = np.arange(1, len(is_wrong) + 1)
    rates = is_wrong.cumsum() / counts
    # By Chernoff's bound, each answer gives this much evidence against a risk that is too high.
    evidence = special.rel_entr(rates, risk) + special.rel_entr(1 - rates, 1 - risk)
    best = (np.where(rates < risk, evidence, 0) * counts / len(counts)).max()
    return -math.log(DELTA / 2) / best if best > 0 else math.inf
