"""Segmentation: a class for each pixel. Samples are logits `[S, N, height, width, C]`.

Whole maps of many passes are too large to keep. So everything here also takes `[S, N, P, C]`, with
P pixels of each image, and an image counts as one row either way.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from uqjax.data.dataset import Dataset
from uqjax.data.masks import UNLABELLED
from uqjax.errors import InputError
from uqjax.machine.blocks import shape_of
from uqjax.tasks import mixtures
from uqjax.tasks.base import (
    REPORT_SEED,
    Arrays,
    BlockFigures,
    Fitted,
    Tally,
    TaskWithClasses,
    present_fields,
)
from uqjax.tasks.calibration_errors import calibration_gaps
from uqjax.tasks.classification import Classification
from uqjax.tasks.decisions import Decisions, Goals
from uqjax.tasks.running import running_means, running_mixture_nll, running_mutual_information

# `wrong_pixel_auroc` comes from histograms of the log entropy, as pixels are too many to sort.
_ENTROPY_BINS, _LEAST_ENTROPY = 4096, 1e-7
_TINY = 1e-30
_RESAMPLES = 1000


class MapPrediction(NamedTuple):
    """What a segmentation model's `apply` returns for N images. It is a pytree."""

    log_probs: Array
    """The logs of `probs`."""
    total: Array
    """The predictive entropy `[N, height, width]`, in nats and before any temperature."""
    aleatoric: Array
    """The expected entropy, likewise."""
    epistemic: Array
    """The mutual information, which is the difference of those two."""
    unfamiliar: Array | None = None
    """Whether the image is unlike the training data, `[N]`. It is None at `unfamiliar_rate=0`."""

    @property
    def probs(self) -> Array:
        """The calibrated probabilities `[N, height, width, C]`."""
        return jnp.exp(self.log_probs)

    @property
    def uncertainty(self) -> Array:
        """The entropy of `probs`, `[N, height, width]`. It is high where pixels are wrong."""
        return mixtures.entropy(self.log_probs)


class Means(NamedTuple):
    """The means over the samples that a prediction is made of. They can be taken piece by piece.

    Attributes:
        softened: The probabilities under the samples' own temperature.
    """

    probs: Array
    softened: Array
    entropy: Array


@dataclasses.dataclass(frozen=True)
class Segmentation(TaskWithClasses):
    """Each pixel has one of the `classes`. `sides` are a map's height and width.

    The scores count every labelled pixel equally, and their intervals resample images.
    """

    name = "segmentation"
    meaning_of_outputs = "a logit for each class at each pixel"
    refused_settings: ClassVar[Mapping[str, str]] = {
        name: f"{name} is not for segmentation, so leave it out."
        for name in ("std_weighting", "mixup", "folds", "coverage", "target_risk")
    }
    least_rows = 3  # Each has many pixels.
    largest_batch = 8
    default_model = "unet"

    sides: tuple[int, ...] = ()

    @classmethod
    def of(cls, data: Dataset) -> Self:
        return cls(data.classes or (), data.layout.shape[:2])

    @property
    def map_size(self) -> tuple[int, ...]:
        return self.sides

    # Training

    def loss(self, predicted: Array, targets: Array) -> Array:
        """Returns each pixel's loss, scaled so that the mean is over labelled pixels only."""
        is_labelled = targets != UNLABELLED
        losses = optax.softmax_cross_entropy_with_integer_labels(predicted, targets.clip(0))
        return losses * is_labelled / jnp.maximum(is_labelled.mean(), _TINY)

    def scores(self, samples: Array, targets: Array) -> dict[str, Array]:
        log_probs = self.predict(samples, Decisions()).log_probs
        error = (log_probs.argmax(axis=-1) != targets).mean(where=targets != UNLABELLED)
        return {"error": error, "nll": self.loss(log_probs, targets).mean()}

    def divergence(self, samples: Array) -> Array:
        return mixtures.divergence(jax.nn.log_softmax(samples)).mean(axis=(2, 3))

    # Predicting

    def predict(
        self, samples: Array, decisions: Decisions, distance: Array | None = None
    ) -> MapPrediction:
        return self.of_means(self.means(samples, decisions), decisions, distance)

    def means(self, samples: Array, decisions: Decisions) -> Means:
        each = jax.nn.log_softmax(samples)
        probs = softened = jnp.exp(each).mean(axis=0)
        if (scaling := decisions.scaling) and "sample_temperature" in scaling.values:
            softened = jax.nn.softmax(samples / scaling["sample_temperature"]).mean(axis=0)
        return Means(probs, softened, mixtures.entropy(each).mean(axis=0))

    def of_means(
        self, means: Means, decisions: Decisions, distance: Array | None = None
    ) -> MapPrediction:
        raw = log_probs = jnp.log(jnp.maximum(means.probs, _TINY))
        if scaling := decisions.scaling:
            softened = jnp.log(jnp.maximum(means.softened, _TINY))
            log_probs = jax.nn.log_softmax(softened / scaling["temperature"])
        total = mixtures.entropy(raw)
        found = MapPrediction(
            log_probs, total, means.entropy, jnp.maximum(total - means.entropy, 0)
        )
        return found._replace(unfamiliar=decisions.flags(distance, self.uncertainty(found)))

    def uncertainty(self, prediction: MapPrediction) -> Array:
        return prediction.total.mean(axis=tuple(range(1, prediction.total.ndim)))

    def as_samples(self, prediction: MapPrediction) -> Array:
        return prediction.log_probs[None]

    def outputs(self, prediction: MapPrediction) -> dict[str, Array]:
        found = present_fields(prediction, without=("log_probs",))
        return {"probabilities": prediction.probs, "uncertainty": prediction.uncertainty} | found

    def columns(
        self, prediction: MapPrediction, distances: Arrays, each_class: bool | None
    ) -> Arrays:
        log_probs = np.asarray(prediction.log_probs)
        columns = {
            "class": log_probs.argmax(axis=-1).astype(np.int16),
            "confidence": np.exp(log_probs.max(axis=-1)),
            "uncertainty": prediction.uncertainty,
            "epistemic": prediction.epistemic,
            **distances,
            "unfamiliar": prediction.unfamiliar,
            "probabilities": np.exp(log_probs) if each_class else None,
        }
        return {name: np.asarray(x) for name, x in columns.items() if x is not None}

    def arrays(self, samples: Array, targets: np.ndarray | None) -> dict[str, Any]:
        return {"pixel_logits": samples, "pixel_labels": targets}

    # Calibrating

    def fit_scaling(self, samples: Array, targets: np.ndarray, goals: Goals) -> Fitted:
        pixels, labels = _flatten_pixels(samples, targets)
        if not (is_labelled := labels != UNLABELLED).any():
            raise InputError("The validation images have no labelled pixel.")
        logits, labels = np.asarray(pixels)[:, is_labelled], labels[is_labelled].astype(np.int32)
        return Classification(self.classes).fit_scaling(logits, labels, goals)  # type: ignore[arg-type]

    # Scoring

    def block_figures(
        self, samples: Array, targets: Array, where: Array, counts: Array
    ) -> BlockFigures:
        logits, labels = _flatten_pixels(samples, targets)
        each, rows, size = jax.nn.log_softmax(logits), len(where), logits.shape[-1]
        truth = jax.nn.one_hot(labels, size)  # An unlabelled pixel has no class.
        probs = running_means(jnp.exp(each), counts)
        is_labelled, is_wrong = labels != UNLABELLED, probs.argmax(axis=-1) != labels
        entropy = -(probs * jnp.log(jnp.maximum(probs, _TINY))).sum(axis=-1)
        expected = running_means(mixtures.entropy(each), counts)
        losses = {
            "error": is_wrong,
            "nll": running_mixture_nll(-(each * truth).sum(axis=-1), counts),
            "brier": jnp.square(probs - truth).sum(axis=-1),
        }
        information = running_mutual_information(logits, entropy, expected, counts)

        def by_image(values: Array) -> Array:
            return values.reshape(len(values), rows, -1).astype(jnp.float32)

        labelled = by_image(is_labelled[None])[0].sum(axis=-1)
        totals = {name: by_image(x * is_labelled).sum(axis=-1) for name, x in losses.items()}
        by_count = {name: total / jnp.maximum(labelled, 1) for name, total in totals.items()}
        by_count["entropy"] = by_image(entropy).mean(axis=-1)
        by_count["mutual_information"] = by_image(information).mean(axis=-1)

        answers = jax.nn.one_hot(probs[-1].argmax(axis=-1), size) * is_labelled[:, None]
        areas = {"intersection": answers * truth, "union": jnp.maximum(answers, truth)}
        of_all = {name: x.reshape(rows, -1, size).sum(axis=1) for name, x in areas.items()}

        counted = is_labelled & jnp.repeat(where, len(labels) // rows)
        place = jnp.log(entropy[-1] / _LEAST_ENTROPY) / math.log(math.log(size) / _LEAST_ENTROPY)
        bins = (jnp.nan_to_num(place).clip(0, 1) * (_ENTROPY_BINS - 1)).astype(jnp.int32)
        histogram = jnp.zeros((2, _ENTROPY_BINS), jnp.int32)
        sums = {name: total.sum(axis=1, where=where) for name, total in totals.items()} | {
            "gaps": jax.vmap(calibration_gaps, (0, 0, None))(
                probs.max(axis=-1), ~is_wrong, counted
            ),
            "entropies": histogram.at[is_wrong[-1].astype(jnp.int32), bins].add(counted),
        }
        return BlockFigures(by_count, of_all | {"labelled": labelled}, sums)

    def placeholder_targets(self, samples: Array) -> np.ndarray:
        return np.zeros(shape_of(samples)[1:-1], np.int16)

    def main_scores(self, tally: Tally) -> Arrays:
        totals = {name: tally.sums[name] for name in ("error", "nll", "brier")}
        totals["ece"] = abs(tally.sums["gaps"]).sum(axis=1)
        count = max(float(tally.by_example["labelled"].sum(dtype=float)), 1)
        return {name: total / count for name, total in totals.items()}

    def further_scores(self, samples: Array, tally: Tally) -> dict[str, float]:
        right, wrong = tally.sums["entropies"]
        found = {"mean_iou": _mean_iou(tally, np.ones(len(tally.uncertainty)))}
        if right.any() and wrong.any():
            pairs = (wrong * (right.cumsum() - right / 2)).sum()
            found["wrong_pixel_auroc"] = pairs / right.sum() / wrong.sum()
        return found

    def intervals(self, tally: Tally, of_means: dict[str, list[float]]) -> dict[str, list[float]]:
        count, rows = len(tally.uncertainty), tally.by_example
        random = np.random.default_rng(REPORT_SEED)
        drawn: dict[str, list[float]] = {name: [] for name in (*self.losses, "mean_iou")}
        for _ in range(_RESAMPLES):
            times = np.bincount(random.integers(count, size=count), minlength=count)
            weights = times * rows["labelled"] / max(float(times @ rows["labelled"]), 1)
            for name in self.losses:
                drawn[name].append(float(weights @ rows[name]))
            drawn["mean_iou"].append(_mean_iou(tally, times))
        return {name: np.quantile(x, [0.025, 0.975]).tolist() for name, x in drawn.items()}


def _flatten_pixels(samples: Any, targets: Any) -> tuple[Any, Any]:
    """Returns logits `[S, pixels, C]`, and labels cut to fit, as many passes keep fewer pixels."""
    count = math.prod(samples.shape[2:-1])
    labels = targets.reshape(len(targets), -1)[:, :count]
    return samples.reshape(len(samples), -1, samples.shape[-1]), labels.ravel()


def _mean_iou(tally: Tally, times: np.ndarray) -> float:
    """Averages over the classes that occur, with each image counted so many `times`."""
    both, either = (times @ tally.by_example[name] for name in ("intersection", "union"))
    return float((both / np.maximum(either, 1)).sum() / max((either > 0).sum(), 1))
