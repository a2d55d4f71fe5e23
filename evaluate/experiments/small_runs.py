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


def on_validation(model: uqjax.Ensemble, num_samples: int) -> tuple[Any, Any]:
    """Returns the model's samples for its validation rows, and their targets."""
    validation = dataset_of(model.spec).validation
    assert validation is not None
    count = num_samples if model.noise.is_random else None
    sampling = model.calibration.sampling.changed(model.spec, num_samples=count)
    return sample_in_batches(model, validation.inputs, "scoring", sampling), validation.targets


def validation_losses(model: uqjax.Ensemble, num_samples: int) -> np.ndarray:
    """Returns each validation row's NLL, with the model's calibration if it has one."""
    samples, targets = on_validation(model, num_samples)
    return scaled_losses(model.task, samples, targets, model.calibration.decisions)["nll"]
