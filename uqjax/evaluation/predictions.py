"""Anyone's predictions, in memory and as files."""

import contextlib
import dataclasses
import itertools
import os
import re
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from uqjax.core.tasks import Classification, Probabilities, Regression, Task
from uqjax.data import arrays
from uqjax.data.labels import as_names
from uqjax.data.npz import array_names, read_npz
from uqjax.errors import InputError
from uqjax.evaluation.csv_predictions import ScoreFormat, TopLabels, read_csv_predictions
from uqjax.evaluation.top_labels import NEEDS_PROBABILITIES
from uqjax.metrics import Gaussian
from uqjax.metrics._distribution import SUM_TOLERANCE
from uqjax.storage.buckets import as_path, is_remote
from uqjax.storage.files import replacing

PredictionsLike = str | os.PathLike[str] | Mapping[str, Any]

_ARRAYS = ("logits", "probs", "labels", "mean", "variance", "targets")
_KEYS = ["classes", *(prefix + name for prefix in ("", "ood_", "val_") for name in _ARRAYS)]
# Rounding may move a row's sum by this much at the most; beyond it, something else is wrong.
_MAX_ROUNDING = 0.1


@dataclasses.dataclass(frozen=True)
class Predictions:
    """Samples, in the task's form, of the test examples and of any OOD and validation ones."""

    task: Task
    samples: Any
    targets: np.ndarray
    ood: Any = None
    validation: tuple[Any, np.ndarray] | None = None

    def averaged(self) -> "Predictions":
        """The averaged predictions as one sample, without the validation examples."""

        def average(samples: Any) -> Any:
            return jax.tree.map(lambda leaf: np.asarray(leaf)[None], self.task.average(samples))

        ood = None if self.ood is None else average(self.ood)
        return Predictions(self.task, average(self.samples), self.targets, ood)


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
        r"|mean variance targets( ood_mean ood_variance)?( val_mean val_variance val_targets)?"
    )
    with contextlib.suppress(InputError):
        if re.fullmatch(written, " ".join(array_names(path))):
            (samples,) = read_npz(path, ("logits", "variance")).values()
            return samples.ndim == 3 and samples.dtype == np.float32
    return False


def write_predictions(path: Path, predictions: Predictions) -> None:
    task, (validation, truth) = predictions.task, predictions.validation or (None, None)
    contents: dict[str, Any] = {"classes": task.classes}
    for prefix, samples, targets in (
        ("", predictions.samples, predictions.targets),
        ("ood_", predictions.ood, None),
        ("val_", validation, truth),
    ):
        if isinstance(samples, Gaussian):
            named = samples._asdict() | {"targets": targets}
        else:
            named = {"logits": samples, "labels": targets}
        contents |= {prefix + name: array for name, array in named.items()}
    with replacing(path) as file:
        np.savez(file, **{name: a for name, a in contents.items() if a is not None})


def read_predictions(data: PredictionsLike, form: ScoreFormat | None = None) -> Predictions:
    if isinstance(predictions := read_any_predictions(data, form or ScoreFormat()), TopLabels):
        raise InputError(f"{data} has only predicted labels and confidences. {NEEDS_PROBABILITIES}")
    return predictions


def read_any_predictions(data: PredictionsLike, form: ScoreFormat) -> Predictions | TopLabels:
    """Reads predictions. `form` is for a table, because arrays say by their names what they are."""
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
        source = _Source(str(path), read_npz(path, _KEYS))
    else:
        if isinstance(found := read_csv_predictions(path, form), TopLabels):
            return found
        table, values, labels, classes = found
        samples = _class_samples(values, from_logits, table.place, classes)
        return _checked(
            (Classification if from_logits else Probabilities)(classes), samples, labels
        )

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
    return _from_arrays(_centred(source) if kinds[0] == "mean" else source, kinds[0])


def _centred(source: _Source) -> _Source:
    """Float64 means and targets less a common offset, which would swamp their gap in float32."""
    targets = np.asarray(source.arrays.get("targets", np.float32(0)))
    if targets.dtype not in (np.float64, np.int64) or not targets.size or not targets.ndim:
        return source
    offset = np.nan_to_num(targets.astype(np.float64).mean(axis=0))
    moved = {
        name: arrays.read_numbers(values, source.describe(name)) - offset
        for name, values in source.arrays.items()
        if name.endswith(("mean", "targets"))
    }
    return _Source(source.name, {**source.arrays, **moved})


def _from_arrays(source: _Source, kind: str) -> Predictions:
    def array(key: str) -> np.ndarray:
        if key not in source.arrays:
            raise InputError(f"There is no {key} in {source.name}. Save it beside {kind}.")
        values = arrays.read_numbers(source.arrays[key], source.describe(key))
        if values.ndim > 3:
            raise InputError(f"{source.describe(key)} is {values.shape}. Use [N, C] or [S, N, C].")
        return values

    def samples_of(prefix: str) -> Any:
        if kind == "mean":
            parts = (array(prefix + name).astype(np.float32) for name in Gaussian._fields)
            return Gaussian._make(map(_with_sample_axis, parts))
        name = source.describe(prefix + kind)
        return _class_samples(
            array(prefix + kind), kind == "logits", lambda i: f"row {i} of {name}"
        )

    samples = samples_of("")
    width = jax.tree.leaves(samples)[0].shape[2]
    classes = as_names(source.arrays.get("classes", range(width)))
    task: Task = (Classification if kind == "logits" else Probabilities)(classes)
    if kind == "mean":
        task = Regression((0.0,) * width, (1.0,) * width)

    def targets_of(prefix: str) -> np.ndarray:
        key = prefix + ("targets" if kind == "mean" else "labels")
        if kind == "mean":
            return arrays.read_values(array(key), source.describe(key))
        return arrays.read_labels(array(key), width, source.describe(key))

    predictions = _checked(task, samples, targets_of(""))
    if f"val_{kind}" in source.arrays:
        predictions = with_validation(
            predictions, _checked(task, samples_of("val_"), targets_of("val_"))
        )
    ood = samples_of("ood_") if f"ood_{kind}" in source.arrays else None
    if (
        ood is not None
        and jax.tree.leaves(ood)[0].shape[::2] != jax.tree.leaves(samples)[0].shape[::2]
    ):
        raise InputError(
            f"ood_{kind} in {source.name} needs as many samples and columns as {kind}."
        )
    return dataclasses.replace(predictions, ood=ood)


def with_validation(test: Predictions, validation: Predictions) -> Predictions:
    if validation.task != test.task:
        raise InputError("The validation predictions need the same classes and form as the test's.")
    return dataclasses.replace(test, validation=(validation.samples, validation.targets))


def _with_sample_axis(values: np.ndarray) -> np.ndarray:
    values = values[:, None] if values.ndim == 1 else values
    return values[None] if values.ndim == 2 else values


def _class_samples(
    values: np.ndarray,
    from_logits: bool,
    place: Callable[[int], str],
    columns: tuple[str, ...] = (),
) -> np.ndarray:
    """`[S, N, C]` in float32. Probabilities that were rounded are scaled to sum to 1."""
    values = _with_sample_axis(values).astype(np.float64)
    if values.shape[2] == 1:
        values = np.concatenate([np.zeros_like(values) if from_logits else 1 - values, values], 2)
    if from_logits:
        valid = (values < np.inf).all(axis=2) & (values > -np.inf).any(axis=2)
        if not valid.all():
            raise InputError(
                f"The logits in {place(int(valid.all(axis=0).argmin()))} are NaN or infinite."
            )
        return values.astype(np.float32)

    some, sums = values[0, :1000], values.sum(axis=2, keepdims=True)
    digits = next((d for d in range(1, 6) if np.allclose(some.round(d), some, 0, 1e-7)), 6)
    rounding = min(values.shape[2] * 10.0**-digits / 2, _MAX_ROUNDING)
    tolerance = max(rounding, SUM_TOLERANCE) + 1e-9
    valid = (values >= 0).all(axis=2) & (abs(sums[..., 0] - 1) <= tolerance)
    if not valid.all():
        row, sample = np.argwhere(~valid.T)[0]
        taken = f" The classes are taken to be {', '.join(columns[:12])}." if columns else ""
        raise InputError(
            f"The values in {place(row)} are not probabilities: they sum to "
            f"{sums[sample, row, 0]:.4g} and the least is {values[sample, row].min():.4g}.{taken} "
            "For logits, use --from_logits with CSV, or name the array logits."
        )
    return (values / sums).astype(np.float32)


def _checked(task: Task, samples: Any, targets: np.ndarray) -> Predictions:
    shape = jax.tree.leaves(samples)[0].shape
    if shape[1] != len(targets) or (task.classes and len(task.classes) != shape[2]):
        raise InputError(
            f"The predictions are {shape} as [samples, examples, columns], which does not fit "
            f"the {len(targets)} labels or targets, or the list of classes."
        )
    if isinstance(task, Probabilities):
        impossible = ~samples[:, np.arange(len(targets)), targets].any(axis=0)
        if impossible.any():
            warnings.warn(
                f"{impossible.sum()} of the labels have probability 0, so the NLL is infinite. "
                "Save logits, or probabilities with more digits.",
                stacklevel=2,
            )
    return Predictions(task, samples, targets)
