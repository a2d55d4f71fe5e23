"""Runs that are small enough to repeat over many seeds, and their validation losses."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import uqjax
from evaluate.experiments.flags import count
from uqjax import metrics
from uqjax.evaluation.batches import sample_in_batches
from uqjax.tasks.losses import scaled_losses
from uqjax.training.run_data import dataset_of

ROWS: dict[str, Any] = {
    "train_split": "[:3000]",
    "validation_split": "train[-2000:]",
    "test_split": "[:50]",
}


def parser_of_cases(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m evaluate.experiments.{name}", None, description)
    add = parser.add_argument
    fields = ("MODEL", "DATA", "SIDE", "EPOCHS")
    text = "a ResNet, images, their side in pixels, and the epochs; may be repeated"
    add("--case", action="append", nargs=4, required=True, metavar=fields, help=text)
    add("--seeds", type=count, default=4, help="by default 4")
    add("--workdir", type=Path, default=Path("runs", name))
    add("--output", type=Path, help="for the table and the JSON; by default the workdir")
    return parser


def cases(flags: argparse.Namespace) -> Iterator[tuple[str, Path, dict[str, Any]]]:
    """Yields each case's name, the folder for its runs, and its arguments of `fit`."""
    for model, data, side, epochs in flags.case:
        options = {"network": model, "data": data, "image_size": int(side), "epochs": int(epochs)}
        yield (
            f"{model}, {Path(data).stem} at {side} pixels, {epochs} epochs",
            flags.workdir / f"{model}-{Path(data).stem}-{side}-{epochs}",
            options | ROWS | {"views": 1, "feature_scores": False},
        )


def _on_validation(model: uqjax.Ensemble, num_samples: int) -> tuple[Any, Any]:
    """Returns the model's samples for its validation rows, and their targets."""
    validation = dataset_of(model.spec).validation
    assert validation is not None
    passes = num_samples if model.noise.is_random else None
    sampling = model.calibration.sampling.changed(model.spec, num_samples=passes)
    return sample_in_batches(model, validation.inputs, "scoring", sampling), validation.targets


def validation_losses(model: uqjax.Ensemble, num_samples: int) -> np.ndarray:
    """Returns each validation row's NLL, with the model's calibration if it has one."""
    samples, targets = _on_validation(model, num_samples)
    return scaled_losses(model.task, samples, targets, model.calibration.decisions)["nll"]


def auroc_for_errors(model: uqjax.Ensemble, num_samples: int) -> float:
    """How well the disagreement of the uncalibrated samples finds validation errors."""
    raw = model.uncalibrated()
    samples, targets = _on_validation(raw, num_samples)
    prediction = raw.task.predict_in_blocks(samples, raw.calibration.decisions)
    is_wrong = prediction.probs.argmax(-1) != targets
    return float(metrics.auroc(prediction.epistemic, is_wrong))
