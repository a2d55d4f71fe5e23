"""Regression. Samples are `Gaussian`s `[S, N, D]` in the targets' units."""

import dataclasses
import math
import statistics
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax import calibration, metrics
from uqjax.data.dataset import Dataset
from uqjax.data.targets import TargetForm
from uqjax.errors import InputError
from uqjax.inputs.scaling import column_moments
from uqjax.machine.blocks import shape_of
from uqjax.metrics import Gaussian
from uqjax.tasks.base import Arrays, BlockFigures, Fitted, Tally, Task, for_each_row, present_fields
from uqjax.tasks.decisions import Decisions, Goals
from uqjax.tasks.running import running_means, running_mixture_nll

# In units of the target's variance. It keeps the loss finite where there is no noise.
_MIN_VARIANCE = 1e-6
_LEVEL = 0.95
# From this many rows on, every third fits the intervals' shift, and the others fit their radius.
_LEAST_FOR_SHIFT = 300


class ValuePrediction(NamedTuple):
    """What a regression model's `apply` returns: arrays `[N, D]` in the targets' units."""

    mean: Array
    """The mean of the samples' means."""
    std: Array
    """The calibrated standard deviation."""
    aleatoric_std: Array
    """The part of `std` that is the predicted noise."""
    epistemic_std: Array
    """The part of `std` that is the spread of the samples' means."""
    low: Array
    """The lower end of the conformal interval, or else of the Gaussian 95% interval."""
    high: Array
    """The upper end of that interval."""
    unfamiliar: Array | None = None
    """Whether the input is unlike the training data, `[N]`. It is None at `unfamiliar_rate=0`."""


@dataclasses.dataclass(frozen=True)
class Regression(Task):
    """Each input has D numbers as targets, and the network predicts a Gaussian for each.

    The network works in z-scores, which `target_mean` and `target_std` define. `nonnegative` marks
    the targets that were never below 0. Their intervals stop there.
    """

    name = "regression"
    error_score = "rmse"
    uncertainties = ("variance", "aleatoric_variance", "epistemic_variance")
    ood_scores = uncertainties[1:]
    losses = ("mse", "nll")
    meaning_of_outputs = "the means, then raw variances"
    refused_settings: ClassVar[Mapping[str, str]] = {
        "mixup": "mixup is for classification. Blended targets would distort the variance.",
        "scale_samples": "scale_samples is for classification, so leave it out.",
    }
    default_coverage = _LEVEL
    scaling_moves_sets = False
    training_defaults: ClassVar[Mapping[str, Any]] = {
        "optimizer": "adam",
        "batch_size": 32,
        "flip": False,  # A mirror image can have another target.
        "warm_heads": False,
    }
    classes: ClassVar[None] = None  # type: ignore[misc]

    target_mean: tuple[float, ...]
    target_std: tuple[float, ...]
    nonnegative: tuple[bool, ...] = ()

    @classmethod
    def of(cls, data: Dataset) -> Self:
        targets = data.train.targets
        is_plain = np.equal(data.layout.target_offset or 0, 0)
        return cls(
            *column_moments(targets), tuple(((targets >= 0).all(axis=0) & is_plain).tolist())
        )

    @property
    def num_outputs(self) -> int:
        return 2 * len(self.target_mean)

    @property
    def bare(self) -> Self:
        return type(self)((), (), self.nonnegative if any(self.nonnegative) else ())

    def fits(self, form: TargetForm, targets: np.ndarray) -> bool:
        return form == self.form and targets.shape[1] == len(self.target_mean)

    def check_settings(self, settings: Any) -> None:
        super().check_settings(settings)
        goals = settings if isinstance(settings, Goals) else Goals()
        if goals.target_risk is not None or goals.conformal_score not in (None, "lac"):
            raise InputError("target_risk and conformal_score are for classification.")
        if goals.per_class:
            raise InputError("per_class is for classification, so leave it out.")

    # Training

    def decode(self, outputs: Array) -> Gaussian:
        offset, scale = self._units()
        mean, variance = self.standard(outputs)
        return Gaussian(offset + scale * mean, scale**2 * variance)

    def standard(self, outputs: Array) -> Gaussian:
        mean, raw_variance = jnp.split(outputs, 2, axis=-1)
        return Gaussian(mean, jax.nn.softplus(raw_variance) + _MIN_VARIANCE)

    def for_loss(self, outputs: Array, targets: Array) -> tuple[Gaussian, Array]:
        offset, scale = self._units()
        return self.standard(outputs), (targets - offset) / scale

    def loss(self, predicted: Gaussian, targets: Array) -> Array:
        """Returns the heteroscedastic Gaussian NLL of each target, less its constant."""
        mean, variance = predicted
        return (jnp.log(variance) + jnp.square(targets - mean) / variance) / 2

    def scores(self, samples: Gaussian, targets: Array) -> dict[str, Array]:
        mixture = metrics.mixture_moments(samples)
        return {
            "rmse": metrics.rmse(mixture.mean, targets),
            "nll": metrics.mixture_nll(samples, targets),
            "gaussian_nll": metrics.gaussian_nll(mixture, targets),
        }

    def curvature(self, predicted: Gaussian) -> tuple[Array, Array]:
        """Returns the Hessian over the means alone, and takes the variances as known."""
        return 1 / predicted.variance, jnp.zeros_like(predicted.variance)

    def divergence(self, samples: Gaussian) -> Array:
        mean, variance = samples
        ratio, gap = variance[0] / variance, jnp.square(mean - mean[0]) / variance
        return (ratio + gap - 1 - jnp.log(ratio)).sum(axis=-1) / 2

    def _units(self) -> tuple[Array, Array]:
        return jnp.array(self.target_mean, jnp.float32), jnp.array(self.target_std, jnp.float32)

    # Predicting

    def predict(
        self, samples: Gaussian, decisions: Decisions, distance: Array | None = None
    ) -> ValuePrediction:
        scaling, conformal = decisions.scaling, decisions.conformal
        scale = scaling["variance_scale"] if scaling else 1
        first = samples.mean[:1]
        moved = samples.mean - first  # So that a large offset cannot swamp the spread.
        shift = moved.mean(axis=0, keepdims=True)
        aleatoric = samples.variance.mean(axis=0, keepdims=True)
        epistemic = jnp.square(moved - shift).mean(axis=0, keepdims=True)
        parts = aleatoric + epistemic, aleatoric, epistemic
        mean, stds = first + shift, [jnp.sqrt(part * _by_target(scale)) for part in parts]
        usual = statistics.NormalDist().inv_cdf((1 + _LEVEL) / 2)
        rule = conformal.values if conformal else {"radius": usual}
        radius, centre = _by_target(rule["radius"]), _by_target(rule.get("shift", 0))
        ends = [mean + stds[0] * (centre - radius), mean + stds[0] * (centre + radius)]
        if conformal and any(self.nonnegative):
            floor = _by_target(np.where(self.nonnegative, 0, -np.inf))
            ends = [jnp.maximum(end, floor) for end in ends]
        found = ValuePrediction(*(x.squeeze(0) for x in (mean, *stds, *ends)))
        return found._replace(unfamiliar=decisions.flags(distance, self.uncertainty(found)))

    def uncertainty(self, prediction: ValuePrediction) -> Array:
        return jnp.log(prediction.std).mean(axis=-1)  # In logs, no target's unit counts.

    def doubt(self, prediction: ValuePrediction) -> np.ndarray:
        # Labels reduce only the epistemic part. A single sample has none, so it gets the total.
        std = prediction.epistemic_std if prediction.epistemic_std.any() else prediction.std
        return np.asarray(std / np.array(self.target_std, np.float32)).mean(axis=-1)

    def moved(self, found: Any, offset: tuple[float, ...] | None) -> Any:
        if not offset:
            return found
        names = {"mean", "low", "high"} & {*found._fields}
        return found._replace(**{name: getattr(found, name) + np.array(offset) for name in names})

    def as_samples(self, prediction: ValuePrediction) -> Gaussian:
        return Gaussian(prediction.mean[None], prediction.std[None] ** 2)

    def outputs(self, prediction: ValuePrediction) -> dict[str, Array]:
        return present_fields(prediction)

    def precision_of(self, prediction: ValuePrediction, tolerance: float) -> np.ndarray:
        """Returns the training targets' standard deviation, plus the predicted one."""
        # This allows for what float32 itself loses, where the targets are far from 0.
        rounding = 4 * np.spacing(np.abs(prediction.mean)) / tolerance
        return np.add(self.target_std, prediction.std) + rounding

    def columns(
        self, prediction: ValuePrediction, distances: Arrays, each_class: bool | None
    ) -> Arrays:
        width, outputs = len(self.target_mean), self.outputs(prediction)
        flags: dict[str, Any] = {}
        if "unfamiliar" in outputs:
            flags["unfamiliar"] = outputs.pop("unfamiliar")
        values: dict[str, Any] = {
            name if width == 1 else f"{name}_{target}": column[:, target]
            for target in range(width)
            for name, column in outputs.items()
        }
        return values | distances | flags

    def arrays(self, samples: Gaussian, targets: np.ndarray | None) -> dict[str, Any]:
        return samples._asdict() | {"targets": targets}

    # Calibrating

    def fit_scaling(self, samples: Gaussian, targets: np.ndarray, goals: Goals) -> Fitted:
        mixture = _gaussian(self.predict_in_blocks(samples, Decisions()))
        return {"variance_scale": calibration.fit_variance_scale(mixture, targets)}

    def fit_thresholds(
        self,
        prediction: ValuePrediction,
        targets: np.ndarray,
        goals: Goals,
        independent: np.ndarray,
    ) -> dict[str, Fitted]:
        if (coverage := goals.coverage) is None:
            return {}
        rows, alpha = (_gaussian(prediction), targets), 1 - coverage
        fits_shift = (np.arange(len(targets)) % 3 == 0) & (len(targets) >= _LEAST_FOR_SHIFT)
        shift = np.zeros(prediction.mean.shape[1:], np.float32)
        if fits_shift.any():
            shift = np.asarray(calibration.conformal_shift(*rows, alpha=alpha, where=fits_shift))
        radius = calibration.conformal_radius(*rows, alpha=alpha, shift=shift, where=~fits_shift)
        return {"conformal": {"coverage": coverage, "radius": radius, "shift": shift}}

    def tie(self, nll: float) -> float:
        # This NLL depends on the targets' units. A standard deviation 1% lower gains 0.01.
        return 0.01

    def score_decisions(
        self, prediction: ValuePrediction, targets: np.ndarray, scores: Mapping[str, float]
    ) -> dict[str, dict[str, float]]:
        bounds = metrics.Bounds(prediction.low, prediction.high)
        return {
            "scaling": {"gaussian_nll": scores["gaussian_nll"]},
            "conformal": {
                "coverage": float(metrics.interval_coverage(bounds, targets)),
                "width": float(metrics.interval_width(bounds)),
            },
        }

    # Scoring

    def block_figures(
        self, samples: Gaussian, targets: Array, where: Array, counts: Array
    ) -> BlockFigures:
        targets = targets.reshape(samples.mean.shape[1:])

        def of_first(count: Array) -> tuple[Array, Array]:
            is_among = jnp.arange(len(samples.mean))[:, None, None] < count
            moved = samples.mean - samples.mean[:1]  # So that equal samples have no spread at all.
            return samples.mean[0] + moved.mean(0, where=is_among), moved.var(0, where=is_among)

        means, epistemic = jax.lax.map(of_first, counts)
        aleatoric = running_means(samples.variance, counts)
        mixtures = Gaussian(means, aleatoric + epistemic)
        nlls = for_each_row(metrics.gaussian_nll, samples, targets)
        by_count = {
            "mse": for_each_row(metrics.rmse, means, targets) ** 2,
            "nll": running_mixture_nll(nlls, counts),
            "gaussian_nll": for_each_row(metrics.gaussian_nll, mixtures, targets),
            "variance": mixtures.variance.mean(axis=-1),
            "aleatoric_variance": aleatoric.mean(axis=-1),
            "epistemic_variance": epistemic.mean(axis=-1),
        }
        bounds = metrics.prediction_interval(metrics.mixture_moments(samples), level=_LEVEL)
        block_means = {
            "crps": metrics.mixture_crps(samples, targets, where=where),
            "coverage_95": metrics.interval_coverage(bounds, targets, where=where),
            "width_95": metrics.interval_width(bounds, where=where),
        }
        return BlockFigures(by_count, {}, {n: x * where.sum() for n, x in block_means.items()})

    def placeholder_targets(self, samples: Gaussian) -> np.ndarray:
        return np.zeros(shape_of(samples)[1:], np.float32)

    def main_scores(self, tally: Tally) -> Arrays:
        means = tally.means
        return {"rmse": np.sqrt(means["mse"])} | {n: means[n] for n in ("nll", "gaussian_nll")}

    def further_scores(self, samples: Gaussian, tally: Tally) -> dict[str, float]:
        names = ("crps", "coverage_95", "width_95")
        return {name: tally.sums[name] / len(tally.uncertainty) for name in names}

    def intervals(self, tally: Tally, of_means: dict[str, list[float]]) -> dict[str, list[float]]:
        return {"nll": of_means["nll"], "rmse": list(map(math.sqrt, of_means["mse"]))}


def _by_target(values: Any) -> Array:
    return jnp.asarray(values, jnp.float32).reshape(1, 1, -1)


def _gaussian(prediction: ValuePrediction) -> Gaussian:
    return Gaussian(prediction.mean, prediction.std**2)
