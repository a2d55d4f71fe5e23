"""Reads, checks and writes predictions, whether uqjax or another framework made them."""

import contextlib
import dataclasses
import itertools
import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from uqjax.data import arrays
from uqjax.data.labels import as_names
from uqjax.data.npz import array_names, read_npz
from uqjax.data.npz_rows import StoredArray, open_npz, with_three_axes
from uqjax.errors import InputError
from uqjax.evaluation import task_arrays
from uqjax.evaluation.csv_predictions import ScoreFormat, TopLabels, read_csv_predictions
from uqjax.evaluation.given_samples import Given, class_samples, gaussian_samples
from uqjax.evaluation.top_labels import NEEDS_PROBABILITIES
from uqjax.machine.blocks import blocks, shape_of
from uqjax.storage.buckets import as_path, is_remote
from uqjax.storage.files import replacing
from uqjax.tasks import Classification, Probabilities, Regression, Task
from uqjax.tasks.decisions import Decisions

PredictionsLike = str | os.PathLike[str] | Mapping[str, Any]

_ARRAYS = (
    *("logits", "probs", "labels", "mean", "variance", "targets"),
    *task_arrays.TARGETS,
    *task_arrays.TARGETS.values(),
)
_PREFIXES = ("", "ood_", "val_", "calibrated_")
_KEYS = ["classes", *(prefix + name for prefix in _PREFIXES for name in _ARRAYS)]


@dataclasses.dataclass(frozen=True)
class Predictions:
    """Samples, in the task's form, of the test examples and of any OOD and validation ones.

    Attributes:
        calibrated: What a model's decisions make of the test samples, as one sample.
    """

    task: Task
    samples: Any
    targets: np.ndarray
    ood: Any = None
    validation: tuple[Any, np.ndarray] | None = None
    calibrated: Any = None

    def averaged(self) -> "Predictions":
        """Returns the averaged predictions as one sample, without the validation examples."""

        def as_one(samples: Any) -> Any:
            return self.task.as_samples(self.task.predict_in_blocks(samples, Decisions()))

        mean, ood = as_one(self.samples), None if self.ood is None else as_one(self.ood)
        calibrated = mean if self.calibrated is None else self.calibrated
        return Predictions(self.task.of_predictions, mean, self.targets, ood, None, calibrated)


@dataclasses.dataclass(frozen=True)
class _Source:
    """Unchecked arrays, and what messages call them."""

    name: str
    arrays: Mapping[str, Any]

    def describe(self, key: str) -> str:
        return f"{key} in {self.name}"


def holds_saved_samples(path: Path) -> bool:
    """Whether a file has just the arrays, order and types that `write_predictions` gives it."""
    written = (
        r"classes logits labels( ood_logits)?( val_logits val_labels)?"
        r"|classes (label|pixel)_logits (marks|pixel_labels)( (ood|val)_\w+)*"
        r"|mean variance targets( ood_mean ood_variance)?( val_mean val_variance val_targets)?"
    )
    with contextlib.suppress(InputError):
        if re.fullmatch(written, " ".join(array_names(path))):
            (samples,) = open_npz(path, ("logits", "variance", *task_arrays.TASKS)).values()
            return samples.ndim >= 3 and samples.dtype == np.float32
    return False


def write_predictions(path: Path, predictions: Predictions) -> None:
    task, (validation, truth) = predictions.task, predictions.validation or (None, None)
    contents: dict[str, Any] = {"classes": task.classes}
    for prefix, samples, targets in (
        ("", predictions.samples, predictions.targets),
        ("ood_", predictions.ood, None),
        ("val_", validation, truth),
        ("calibrated_", predictions.calibrated, None),
    ):
        if samples is not None:
            contents |= {prefix + name: x for name, x in task.arrays(samples, targets).items()}
    with replacing(path) as file:
        np.savez(file, **{name: a for name, a in contents.items() if a is not None})


def read_predictions(data: PredictionsLike, form: ScoreFormat | None = None) -> Predictions:
    """Reads predictions into memory."""
    lazy = with_samples(open_predictions(data, form or ScoreFormat(), whole=True), data)
    parts = lazy.samples, lazy.targets, lazy.ood, lazy.validation, lazy.calibrated
    return Predictions(lazy.task, *jax.tree.map(np.asarray, parts))


def with_samples(found: Predictions | TopLabels, data: PredictionsLike) -> Predictions:
    if isinstance(found, TopLabels):
        raise InputError(f"{data} has only predicted labels and confidences. {NEEDS_PROBABILITIES}")
    return found


def open_predictions(
    data: PredictionsLike, form: ScoreFormat, *, whole: bool = False
) -> Predictions | TopLabels:
    """Opens and checks predictions. Their samples are `LazySamples`, read a block at a time.

    `form` is for a table, because arrays say by their names what they are. An .npz file's samples
    stay in the file, unless it is to be read `whole`.
    """
    from_logits = form.from_logits
    if isinstance(data, Mapping):
        source = _Source("the given predictions", data)
    elif not isinstance(data, str | os.PathLike) and not is_remote(data):
        raise InputError(
            "Give predictions as a path, or a dict like {'probs': ..., 'labels': ...}."
        )
    elif not (path := as_path(data)).is_file():
        raise InputError(f"There is no file {path}. Give an .npz or CSV file of predictions.")
    elif path.suffix.lower() == ".npz":
        source = _Source(str(path), (read_npz if whole else open_npz)(path, _KEYS))
    else:
        if isinstance(found := read_csv_predictions(path, form), TopLabels):
            return found
        table, values, labels, classes = found
        samples = class_samples(values, from_logits, table.place, classes)
        return _checked(
            (Classification if from_logits else Probabilities)(classes), samples, labels
        )

    if kind := next((kind for kind in task_arrays.TASKS if kind in source.arrays), None):
        return _from_label_or_pixel_logits(source, kind)
    kinds = [kind for kind in ("logits", "probs", "mean") if kind in source.arrays]
    if not kinds or (from_logits and kinds[0] != "logits"):
        raise InputError(
            f"{source.name} needs logits or probs with labels, or mean and variance with targets. "
            "The names say what the arrays are; from_logits is for CSV."
        )
    for prefix, other in itertools.product(("ood_", "val_"), ("logits", "probs")):
        if prefix + other in source.arrays and prefix + kinds[0] not in source.arrays:
            raise InputError(
                f"{source.describe(prefix + other)} must be given as {prefix}{kinds[0]}."
            )
    return _from_arrays(source, kinds[0])


def _from_arrays(source: _Source, kind: str) -> Predictions:
    def array(key: str) -> Given:
        if key not in source.arrays:
            raise InputError(f"There is no {key} in {source.name}. Save it beside {kind}.")
        if isinstance(values := source.arrays[key], StoredArray):
            # A stand-in of the same dtype and shape is checked, so that nothing is read yet.
            arrays.read_numbers(
                np.broadcast_to(np.zeros((), values.dtype), values.shape), source.describe(key)
            )
        else:
            values = arrays.read_numbers(values, source.describe(key))
        if values.ndim > 3:
            raise InputError(f"{source.describe(key)} is {values.shape}. Use [N, C] or [S, N, C].")
        return values

    def samples_of(prefix: str) -> Any:
        name = source.describe(prefix + kind)
        if kind == "mean":
            return gaussian_samples(array(prefix + kind), array(prefix + "variance"), offset, name)
        return class_samples(array(prefix + kind), kind == "logits", lambda i: f"row {i} of {name}")

    offset: Any = np.float32(0)
    if kind == "mean":
        used = ("mean", "targets", "ood_mean", "val_mean", "val_targets")
        _check_widths(source, {key: array(key).shape for key in used if key in source.arrays})
        # A common offset of float64 means and targets would swamp their gap in float32.
        if array("targets").dtype in (np.float64, np.int64):
            offset = np.nan_to_num(np.asarray(array("targets")).mean(axis=0))
    samples = samples_of("")
    width = shape_of(samples)[2]
    classes = as_names(source.arrays.get("classes", range(width)))
    task: Task = (Classification if kind == "logits" else Probabilities)(classes)
    if kind == "mean":
        task = Regression((0.0,) * width, (1.0,) * width)

    def targets_of(prefix: str) -> np.ndarray:
        key = prefix + ("targets" if kind == "mean" else "labels")
        if kind == "mean":
            return arrays.read_values(np.asarray(array(key)) - offset, source.describe(key))
        return arrays.read_labels(array(key), width, source.describe(key))

    predictions = _checked(task, samples, targets_of(""))
    if f"val_{kind}" in source.arrays:
        predictions = with_validation(
            predictions, _checked(task, samples_of("val_"), targets_of("val_"))
        )
    ood, calibrated = (
        samples_of(prefix) if prefix + kind in source.arrays else None
        for prefix in ("ood_", "calibrated_")
    )
    if ood is not None and shape_of(ood)[::2] != shape_of(samples)[::2]:
        raise InputError(
            f"ood_{kind} in {source.name} needs as many samples and columns as {kind}."
        )
    if calibrated is not None and shape_of(calibrated) != (1, *shape_of(samples)[1:]):
        raise InputError(f"calibrated_{kind} in {source.name} needs one row for each example.")
    return dataclasses.replace(predictions, ood=ood, calibrated=calibrated)


def _from_label_or_pixel_logits(source: _Source, kind: str) -> Predictions:
    def read(function: Any, prefix: str) -> Any:
        return function(source.arrays, prefix, kind, source.name)

    samples, targets = read(task_arrays.read_labelled, "")
    task = task_arrays.TASKS[kind](as_names(source.arrays.get("classes", range(samples.shape[-1]))))
    validation = read(task_arrays.read_labelled, "val_") if f"val_{kind}" in source.arrays else None
    ood, calibrated = (read(task_arrays.read_logits, prefix) for prefix in ("ood_", "calibrated_"))
    others = [x for x in (ood, calibrated, validation and validation[0]) if x is not None]
    if any(each.shape[-1] != task.num_outputs for each in (samples, *others)):
        raise InputError(f"The logits in {source.name} need one column for each of the classes.")
    return Predictions(task, samples, targets, ood, validation, calibrated)


def with_validation(test: Predictions, validation: Predictions) -> Predictions:
    if validation.task != test.task:
        raise InputError("The validation predictions need the same classes and form as the test's.")
    return dataclasses.replace(test, validation=(validation.samples, validation.targets))


def _check_widths(source: _Source, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Refuses means or targets whose columns are not those of `mean`."""
    width = with_three_axes(shapes["mean"])[2]
    for key, shape in shapes.items():
        if with_three_axes(shape)[2] != width:
            raise InputError(
                f"{source.describe(key)} is {shape}, but needs the {width} columns of mean, which "
                f"is {shapes['mean']}. Use [N], [N, D] or [S, N, D]. For S samples of one target, "
                "give mean and variance as [S, N, 1]."
            )


def _checked(task: Task, samples: Any, targets: np.ndarray) -> Predictions:
    shape = shape_of(samples)
    if shape[1] != len(targets) or (task.classes and len(task.classes) != shape[2]):
        raise InputError(
            f"The predictions are {shape} as [samples, examples, columns], which does not fit "
            f"the {len(targets)} labels or targets, or the list of classes."
        )
    if isinstance(task, Probabilities):
        impossible = sum(
            (~block[:, np.arange(block.shape[1]), targets[rows]].any(axis=0)).sum()
            for rows, block in blocks(samples)
        )
        if impossible:
            warnings.warn(
                f"{impossible} of the labels have probability 0, so the NLL is infinite. "
                "Save logits, or probabilities with more digits.",
                stacklevel=2,
            )
    return Predictions(task, samples, targets)
