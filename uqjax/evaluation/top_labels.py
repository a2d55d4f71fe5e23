"""The scores that need only each prediction's confidence, and whether it was right."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax import metrics
from uqjax.evaluation.csv_predictions import TopLabels
from uqjax.metrics._calibration import TopLabel
from uqjax.metrics._checks import checked
from uqjax.tasks.calibration_errors import NUM_BINS

NEEDS_PROBABILITIES = (
    "The NLL, the Brier score, entropies, decisions and compare need every class's probability."
)


def score_top_labels(predictions: TopLabels) -> dict[str, Any]:
    confidence, correct = (x.astype(np.float32) for x in predictions)
    (error, low, high), scores, curves = _figures(confidence, correct)
    return {
        "num_examples": len(correct),
        "num_samples": 1,
        "error": float(error),
        **dict(zip(("ece", "max_calibration_error", "aurc"), map(float, scores), strict=True)),
        "intervals": {"error": [float(low), float(high)]},
        **{
            name: {n: x.tolist() for n, x in curve._asdict().items()}
            for name, curve in curves.items()
        },
        "note": NEEDS_PROBABILITIES,
    }


@checked
def _figures(confidence: Any, correct: Any) -> tuple[Any, tuple[Array, ...], dict[str, Any]]:
    rows = TopLabel(confidence, correct, jnp.ones(confidence.shape, bool))
    # As a binary problem whose labels are all 1, the same examples are right.
    binary = correct, jnp.ones_like(correct)
    scores = (
        rows.expected_error(NUM_BINS, "width"),
        rows.maximum_error(NUM_BINS, "width"),
        metrics.aurc(*binary, confidence=confidence),
    )
    curves = {
        "reliability": rows.reliability(NUM_BINS, "width"),
        "risk_coverage": metrics.risk_coverage_curve(
            *binary, confidence=confidence, thresholds=np.arange(20) / 20
        ),
    }
    return metrics.binomial_interval((correct == 0).sum(), len(correct)), scores, curves
