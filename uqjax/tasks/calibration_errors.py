"""The calibration errors in a report on classes, and the sums over bins that they are made of."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from uqjax import metrics
from uqjax.metrics._bins import bin_of, sum_by_bin
from uqjax.metrics._calibration import TopLabel, errors_if_calibrated
from uqjax.metrics._checks import checked
from uqjax.tasks.base import REPORT_SEED

NUM_BINS = 15
_NUM_DRAWS = 200


def calibration_gaps(probs: Array, outcomes: Array, where: Array) -> Array:
    """Sums probability minus outcome in each bin of `probs` `[N]`. An ECE is made of these."""
    bins = bin_of(probs, where, NUM_BINS, "width")
    return sum_by_bin(probs - outcomes, bins, where, NUM_BINS)


def gaps_by_class(probs: Array, labels: Array, where: Array) -> Array:
    of_class = jax.vmap(lambda column, label: calibration_gaps(column, labels == label, where))
    return of_class(probs.T, jnp.arange(probs.shape[1]))


@checked
def top_label_scores(confidence: Any, correct: Any, ranks: Any) -> dict[str, Any]:
    rows = TopLabel(confidence, correct, jnp.ones(confidence.shape, bool))
    key = jax.random.key(REPORT_SEED)
    drawn = errors_if_calibrated(confidence, rows.weights, key, NUM_BINS, "width", _NUM_DRAWS)
    return {
        "ece_if_calibrated": drawn.mean(),
        "ece_equal_mass": rows.expected_error(NUM_BINS, "mass"),
        "max_calibration_error": rows.maximum_error(NUM_BINS, "width"),
        "aurc": metrics.aurc(correct, jnp.ones_like(correct), confidence=ranks),
    }
