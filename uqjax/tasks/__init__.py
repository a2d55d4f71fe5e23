"""What a network predicts: its outputs, its loss, and how samples of it are scored."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from uqjax import metrics
from uqjax.data.arrays import TaskName
from uqjax.data.dataset import Dataset
from uqjax.errors import InputError
from uqjax.inputs.scaling import column_moments
from uqjax.metrics import Gaussian

# In units of the target's variance. It keeps the loss finite where there is no noise.
_MIN_VARIANCE = 1e-6


@dataclasses.dataclass(frozen=True)
class Classification:
    """Samples are logits `[S, N, C]`."""

    name: ClassVar[TaskName] = "classification"
    # The score that counts mistakes, as opposed to judging probabilities.
    error_score: ClassVar[str] = "error"
    # The figure of `uncertainty` that an unqualified OOD AUROC is computed from.
    total_uncertainty: ClassVar[str] = "entropy"
    from_logits: ClassVar[bool] = True

    classes: tuple[str, ...]

    @property
    def num_outputs(self) -> int:
        return len(self.classes)

    def decode(self, outputs: Array) -> Array:
        return outputs

    def standard(self, outputs: Array) -> Array:
        return outputs

    def for_loss(self, outputs: Array, labels: Array) -> tuple[Array, Array]:
        """Returns the two arguments of a loss function: the logits and the labels."""
        return outputs, labels

    def loss(self, logits: Array, labels: Array) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels)

    def average(self, samples: Array) -> Array:
        """The prediction `[N, C]`, in the same form as the samples."""
        return metrics.log_mean_probs(samples, from_logits=True)

    def scores(self, samples: Array, labels: Array) -> dict[str, Array]:
        mean, form = self.average(samples), self.from_logits
        return {
            "error": metrics.error_rate(mean, labels, from_logits=form),
            "nll": metrics.nll(mean, labels, from_logits=form),
            "brier": metrics.brier_score(mean, labels, from_logits=form),
            "ece": metrics.expected_calibration_error(mean, labels, from_logits=form),
        }

    def uncertainty(self, samples: Array) -> dict[str, Array]:
        """Figures `[N]` that need no labels."""
        return {
            "entropy": metrics.predictive_entropy(samples, from_logits=self.from_logits),
            "mutual_information": metrics.mutual_information(samples, from_logits=self.from_logits),
        }


@dataclasses.dataclass(frozen=True)
class Probabilities(Classification):
    """Samples given as probabilities. A trip through logs could move one into another bin."""

    from_logits = False

    def average(self, samples: Array) -> Array:
        return samples.mean(axis=0)


@dataclasses.dataclass(frozen=True)
class Regression:
    """Samples are `Gaussian`s `[S, N, D]` in the targets' units; the network works in z-scores."""

    name: ClassVar[TaskName] = "regression"
    error_score: ClassVar[str] = "rmse"
    total_uncertainty: ClassVar[str] = "variance"
    classes: ClassVar[None] = None

    target_mean: tuple[float, ...]
    target_std: tuple[float, ...]

    @property
    def num_outputs(self) -> int:
        return 2 * len(self.target_mean)

    def decode(self, outputs: Array) -> Gaussian:
        offset, scale = self._units()
        mean, variance = self.standard(outputs)
        return Gaussian(offset + scale * mean, scale**2 * variance)

    def standard(self, outputs: Array) -> Gaussian:
        """Returns the prediction in z-scores."""
        mean, raw_variance = jnp.split(outputs, 2, axis=-1)
        return Gaussian(mean, jax.nn.softplus(raw_variance) + _MIN_VARIANCE)

    def for_loss(self, outputs: Array, targets: Array) -> tuple[Gaussian, Array]:
        """Returns the two arguments of a loss function: a Gaussian and the targets, in z-scores."""
        offset, scale = self._units()
        return self.standard(outputs), (targets - offset) / scale

    def loss(self, predicted: Gaussian, targets: Array) -> Array:
        """The heteroscedastic Gaussian NLL of each target, less its constant."""
        mean, variance = predicted
        return (jnp.log(variance) + jnp.square(targets - mean) / variance) / 2

    def average(self, samples: Gaussian) -> Gaussian:
        return metrics.mixture_moments(samples)

    def scores(self, samples: Gaussian, targets: Array) -> dict[str, Array]:
        mixture = self.average(samples)
        return {
            "rmse": metrics.rmse(mixture.mean, targets),
            "nll": metrics.mixture_nll(samples, targets),
            "gaussian_nll": metrics.gaussian_nll(mixture, targets),
        }

    def uncertainty(self, samples: Gaussian) -> dict[str, Array]:
        """Variances `[N]`, averaged over the targets."""
        aleatoric = metrics.aleatoric_variance(samples).mean(axis=-1)
        epistemic = metrics.epistemic_variance(samples).mean(axis=-1)
        return {
            "variance": aleatoric + epistemic,
            "aleatoric_variance": aleatoric,
            "epistemic_variance": epistemic,
        }

    def _units(self) -> tuple[Array, Array]:
        return jnp.array(self.target_mean, jnp.float32), jnp.array(self.target_std, jnp.float32)


Task = Classification | Regression
TASKS: dict[str, type[Task]] = {task.name: task for task in (Classification, Regression)}


def task_of(data: Dataset) -> Task:
    if data.classes is None:
        return Regression(*column_moments(data.train.targets))
    return Classification(data.classes)


def class_weights(asked: Any, data: Dataset) -> tuple[float, ...] | None:
    """Turns "balanced", a list, or a dict by class name into one weight for each class."""
    if asked is None:
        return None
    if (classes := data.classes) is None:
        raise InputError("class_weight is for classification, so leave it out.")
    if isinstance(asked, str) and asked == "balanced":
        counts = np.bincount(data.train.targets, minlength=len(classes))
        asked = counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))
    elif isinstance(asked, Mapping):
        by_name = {str(name): weight for name, weight in asked.items()}
        if unknown := by_name.keys() - classes:
            raise InputError(
                f"class_weight names {min(unknown)!r}, which is none of {classes[:20]}."
            )
        asked = [by_name.get(name, 1) for name in classes]
    weights = np.asarray(asked)
    is_numbers = weights.shape == (len(classes),) and weights.dtype.kind in "iuf"
    if not (is_numbers and np.isfinite(weights).all() and weights.min() >= 0 < weights.max()):
        raise InputError(
            f"class_weight must be 'balanced', or a weight of at least 0 for each of the "
            f"{len(classes)} classes, not {asked!r}."
        )
    return tuple(map(float, weights))
