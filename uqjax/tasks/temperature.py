"""Fits a classifier's temperature on validation rows."""

import warnings
from typing import Any

import numpy as np
from jax import Array

from uqjax import calibration, metrics
from uqjax.metrics._checks import checked

# The prior on the log of the two temperatures' product. Without it, a fit on one or two mistakes
# often makes a calibrated model worse.
_PRIOR_STD = 0.5


def best_temperature(log_probs: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Returns the best temperature and its NLL."""
    possible = log_probs[np.arange(len(labels)), labels] > -np.inf
    if not possible.all():
        warnings.warn(
            f"{(~possible).sum()} validation labels have probability 0, which no temperature "
            f"mends. It is fitted on the other {possible.sum()} rows.",
            stacklevel=2,
        )
    temperature, nll = _temperature_and_nll(log_probs, labels, possible)
    return float(temperature), float(nll)


@checked
def _temperature_and_nll(log_probs: Any, labels: Any, where: Any) -> tuple[Array, Array]:
    temperature = calibration.fit_temperature(
        log_probs, labels, from_logits=True, where=where, prior_std=_PRIOR_STD
    )
    return temperature, metrics.nll(log_probs / temperature, labels, from_logits=True, where=where)
