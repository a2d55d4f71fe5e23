"""Runs that are small enough to repeat over many seeds, and their validation losses."""

from typing import Any

import numpy as np

import uqjax
from uqjax.evaluation.batches import sample_in_batches
from uqjax.evaluation.scoring import scaled_losses
from uqjax.training.run_data import dataset_of

ROWS: dict[str, Any] = {
    "train_split": "[:3000]",
    "validation_split": "train[-2000:]",
    "test_split": "[:50]",
}


def validation_losses(model: uqjax.Ensemble, num_samples: int) -> np.ndarray:
    """Returns each validation row's raw and calibrated NLL, as `[2, N]`."""
    validation = dataset_of(model.spec).validation
    assert validation is not None
    losses = []
    # Calibration may lower the sampling rate, which could hide a harm. The raw model cannot.
    for each in (model.uncalibrated(), model):
        count = num_samples if each.noise.is_random else None
        sampling = each.calibration.sampling.changed(model.spec, num_samples=count)
        samples = sample_in_batches(each, validation.inputs, "scoring", sampling)
        losses.append(
            scaled_losses(each.task, samples, validation.targets, each.calibration.decisions)
        )
    return np.array([each["nll"] for each in losses])
