"""The scores that need only each prediction's confidence, and whether it was right."""

import math
from typing import Any

import numpy as np

from uqjax import metrics
from uqjax.evaluation.csv_predictions import TopLabels

NEEDS_PROBABILITIES = (
    "The NLL, the Brier score, entropies, decisions and compare need every class's probability."
)


def score_top_labels(predictions: TopLabels) -> dict[str, Any]:
    # Class 0 stands for the predicted one. The rest is spread so thinly that it stays on top.
    confidence = predictions.confidence[:, None].astype(np.float32)
    others = math.ceil(1 / confidence.min())
    probs = np.hstack([confidence, np.repeat((1 - confidence) / others, others, axis=1)])
    labels = 1 - predictions.correct.astype(np.int32)
    error, low, high = map(float, metrics.binomial_interval(labels.sum(), len(labels)))
    curves: dict[str, Any] = {
        "reliability": metrics.reliability_curve(probs, labels),
        "risk_coverage": metrics.risk_coverage_curve(probs, labels, thresholds=np.arange(20) / 20),
    }
    return {
        "num_examples": len(labels),
        "num_samples": 1,
        "error": error,
        "ece": float(metrics.expected_calibration_error(probs, labels)),
        "max_calibration_error": float(metrics.maximum_calibration_error(probs, labels)),
        "aurc": float(metrics.aurc(probs, labels)),
        "intervals": {"error": [low, high]},
        **{
            name: {n: x.tolist() for n, x in curve._asdict().items()}
            for name, curve in curves.items()
        },
        "note": NEEDS_PROBABILITIES,
    }
