"""Several labels for each input. Samples are logits `[S, N, L]`, one for each label."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from uqjax import metrics
from uqjax.errors import InputError
from uqjax.machine.blocks import shape_of
from uqjax.tasks import mixtures
from uqjax.tasks.abstention import abstains, fit_abstention, score_abstention
from uqjax.tasks.base import Arrays, BlockFigures, Fitted, Tally, TaskWithClasses, present_fields
from uqjax.tasks.calibration_errors import calibration_gaps
from uqjax.tasks.classification import FEW_MISTAKES, probability_columns
from uqjax.tasks.decisions import Decisions, Goals
from uqjax.tasks.running import running_means, running_mixture_nll, running_mutual_information

SEPARATOR = ";"
# Standard deviations of the priors on Platt's slope and bias. One pair is fitted for all labels,
# and then one for each label around it, so a label with few positive rows stays near the first.
_SHARED_STDS, _OWN_STDS = (0.5, 1.0), (0.2, 0.5)
_LEAST_SLOPE = 0.02
_SIGNS = np.array([-1, 1], np.float32)


class LabelsPrediction(NamedTuple):
    """What `apply` returns for N inputs with several labels. It is a pytree."""

    logits: Array
    """The calibrated log-odds `[N, L]` of each label."""
    total: Array
    """The predictive entropy `[N]`, summed over the labels, in nats and before any scaling."""
    aleatoric: Array
    """The expected entropy `[N]`, likewise."""
    epistemic: Array
    """The mutual information `[N]`, which is the difference of those two."""
    set: Array | None = None
    """Which labels are in the conformal set, `[N, L]`. It is None without a `coverage`."""
    abstain: Array | None = None
    """Whether not to answer, `[N]`. It is None without a `target_risk`."""
    unfamiliar: Array | None = None
    """Whether the input is unlike the training data, `[N]`. It is None at `unfamiliar_rate=0`."""

    @property
    def probs(self) -> Array:
        """The calibrated probabilities `[N, L]`. They need not add up to 1."""
        return jax.nn.sigmoid(self.logits)

    @property
    def confidence(self) -> Array:
        """The probability `[N]` that every label is decided rightly, if they are independent."""
        return jnp.exp(jax.nn.log_sigmoid(jnp.abs(self.logits)).sum(axis=-1))


@dataclasses.dataclass(frozen=True)
class Multilabel(TaskWithClasses):
    """Each label is a question of yes or no. The scores are means over the labels."""

    name = "multilabel"
    meaning_of_outputs = "a logit for each label"
    refused_settings: ClassVar[Mapping[str, str]] = {
        name: f"{name} is not for several labels, so leave it out."
        for name in ("std_weighting", "class_weight", "scale_samples")
    }
    scaling_moves_sets = False  # Each label's threshold moves along with its scores.

    def check_settings(self, settings: Any) -> None:
        super().check_settings(settings)
        goals = settings if isinstance(settings, Goals) else Goals()
        if goals.per_class is False or goals.conformal_score not in (None, "lac"):
            raise InputError("Each label has its own coverage. Leave out per_class and the score.")

    # Training

    def loss(self, predicted: Array, targets: Array) -> Array:
        return optax.sigmoid_binary_cross_entropy(predicted, targets.astype(predicted.dtype))

    def scores(self, samples: Array, targets: Array) -> dict[str, Array]:
        logits = self.predict(samples, Decisions()).logits
        return {"error": ((logits > 0) != targets).mean(), "nll": self.loss(logits, targets).mean()}

    def curvature(self, predicted: Array) -> tuple[Array, Array]:
        probs = jax.nn.sigmoid(predicted)
        return probs * (1 - probs), jnp.zeros_like(probs)

    def divergence(self, samples: Array) -> Array:
        return mixtures.divergence(_binary_log_probs(samples)).sum(axis=-1)

    # Predicting

    def predict(
        self, samples: Array, decisions: Decisions, distance: Array | None = None
    ) -> LabelsPrediction:
        each = _binary_log_probs(samples)
        mean = mixtures.log_mean(each)
        total = mixtures.entropy(mean).sum(axis=-1)
        aleatoric = mixtures.entropy(each).sum(axis=-1).mean(axis=0)
        epistemic = mixtures.differ(samples) * jnp.maximum(total - aleatoric, 0)
        logits = (mean * _SIGNS).sum(axis=-1)
        scaling, conformal, abstention, _ = decisions
        if scaling:
            logits = logits / scaling["temperature"][None] + scaling["bias"][None]
        found = LabelsPrediction(logits, total, aleatoric, epistemic)
        found = found._replace(unfamiliar=decisions.flags(distance, total))
        if conformal:
            found = found._replace(set=-logits <= conformal["threshold"][None])
        if abstention:
            found = found._replace(abstain=abstains(found, abstention["threshold"]))
        return found

    def as_samples(self, prediction: LabelsPrediction) -> Array:
        return prediction.logits[None]

    def outputs(self, prediction: LabelsPrediction) -> dict[str, Array]:
        return {"probabilities": prediction.probs} | present_fields(prediction, without=("logits",))

    def columns(
        self, prediction: LabelsPrediction, distances: Arrays, each_class: bool | None
    ) -> Arrays:
        probs, names = np.asarray(prediction.probs), np.array(self.classes)
        ranks = np.argsort(-probs, axis=1, kind="stable")

        def joined(marks: Any) -> np.ndarray:
            rows = zip(np.asarray(marks), ranks, strict=True)
            return np.array([SEPARATOR.join(names[order[row[order]]]) for row, order in rows])

        columns = {"labels": joined(prediction.logits > 0), "confidence": prediction.confidence}
        columns |= {name: getattr(prediction, name) for name in ("total", "aleatoric", "epistemic")}
        if prediction.set is not None:
            columns |= {"set": joined(prediction.set), "set_size": prediction.set.sum(axis=1)}
        columns |= {"abstain": prediction.abstain, **distances, "unfamiliar": prediction.unfamiliar}
        found = {name: np.asarray(x) for name, x in columns.items() if x is not None}
        return found | probability_columns(self.classes, probs, each_class)

    def arrays(self, samples: Array, targets: np.ndarray | None) -> dict[str, Any]:
        return {"label_logits": samples, "marks": targets}

    # Calibrating

    def fit_scaling(self, samples: Array, targets: np.ndarray, goals: Goals) -> Fitted:
        logits = np.asarray(self.predict_in_blocks(samples, Decisions()).logits, float)
        shared = _fit_platt(logits.reshape(-1, 1), targets.reshape(-1, 1), [[1], [0]], _SHARED_STDS)
        slopes, biases = _fit_platt(logits, targets, shared, _OWN_STDS)
        return {"temperature": 1 / slopes, "bias": biases}

    def fit_thresholds(
        self,
        prediction: LabelsPrediction,
        targets: np.ndarray,
        goals: Goals,
        independent: np.ndarray,
    ) -> dict[str, Fitted]:
        found: dict[str, Fitted] = {}
        if (coverage := goals.coverage) is not None:
            # A label with too few positive rows for the rank is in every set.
            scores = np.sort(np.where(targets, -prediction.logits, np.inf), axis=0)
            scores = np.pad(scores, ((0, 1), (0, 0)), constant_values=np.inf)
            ranks = np.ceil((targets.sum(axis=0) + 1) * coverage - 1e-9).astype(int)
            threshold = scores[ranks - 1, np.arange(len(ranks))]
            found["conformal"] = {"coverage": coverage, "per_class": True, "threshold": threshold}
        if (risk := goals.target_risk) is not None:
            is_wrong = ((prediction.logits > 0) != targets).any(axis=1)
            found["abstention"] = fit_abstention(prediction, is_wrong, independent, risk)
        return found

    def doubt_about_scaling(self, samples: Array, targets: np.ndarray) -> str | None:
        mistakes = ((self.predict_in_blocks(samples, Decisions()).logits > 0) != targets).sum()
        return f"the scaling rests on {mistakes} wrong labels" if mistakes < FEW_MISTAKES else None

    def score_decisions(
        self, prediction: LabelsPrediction, targets: np.ndarray, scores: Mapping[str, float]
    ) -> dict[str, dict[str, float]]:
        found: dict[str, Any] = super().score_decisions(prediction, targets, scores)
        if (sets := prediction.set) is not None:
            covered, counts = (sets & targets).sum(axis=0), targets.sum(axis=0)
            found["conformal"] = {
                "coverage": covered.sum() / max(counts.sum(), 1),
                "lowest_class_coverage": (covered[counts > 0] / counts[counts > 0]).min(initial=1),
                "set_size": sets.sum(axis=1).mean(),
            }
        if prediction.abstain is not None:
            is_wrong = ((prediction.logits > 0) != targets).any(axis=1)
            found["abstention"] = score_abstention(prediction, is_wrong)
        return found

    # Scoring

    def block_figures(
        self, samples: Array, targets: Array, where: Array, counts: Array
    ) -> BlockFigures:
        each = _binary_log_probs(samples)
        means = running_means(jnp.exp(each), counts)
        probs, entropy = means[..., 1], metrics.entropy(means).sum(axis=-1)
        expected = running_means(mixtures.entropy(each).sum(axis=-1), counts)
        nlls = running_mixture_nll(
            self.loss(samples, targets[None]).reshape(len(samples), -1), counts
        )
        by_count = {
            "error": ((probs > 0.5) != targets).mean(axis=-1),
            "nll": nlls.reshape(probs.shape).mean(axis=-1),
            "brier": jnp.square(probs - targets).mean(axis=-1),
            "entropy": entropy,
            "mutual_information": running_mutual_information(samples, entropy, expected, counts),
        }
        gaps_by_label = jax.vmap(calibration_gaps, (1, 1, None))
        sums = {"gaps": jax.vmap(gaps_by_label, (0, None, None))(probs, targets, where)}
        logits = self.predict(samples, Decisions()).logits
        return BlockFigures(by_count, {"logits": logits, "marks": targets}, sums)

    def placeholder_targets(self, samples: Array) -> np.ndarray:
        return np.zeros(shape_of(samples)[1:], bool)

    def main_scores(self, tally: Tally) -> Arrays:
        ece = abs(tally.sums["gaps"]).sum(axis=2).mean(axis=1) / len(tally.uncertainty)
        return {name: tally.means[name] for name in ("error", "nll", "brier")} | {"ece": ece}

    def further_scores(self, samples: Array, tally: Tally) -> dict[str, float]:
        logits, marks = tally.by_example["logits"], tally.by_example["marks"]
        hits, counts = ((logits > 0) & marks).sum(axis=0), (logits > 0).sum(axis=0) + marks.sum(0)
        found = {
            "exact_match": (tally.by_example["error"] == 0).mean(),
            "micro_f1": 2 * hits.sum() / max(counts.sum(), 1),
            "macro_f1": (2 * hits / np.maximum(counts, 1)).mean(),
        }
        # A ranking is defined only for a label that some rows have, and others lack.
        mixed = np.flatnonzero(marks.any(axis=0) & ~marks.all(axis=0))
        rankings = {
            "mean_average_precision": metrics.average_precision,
            "mean_auroc": metrics.auroc,
        }
        if mixed.size:
            for name, score in rankings.items():
                found[name] = np.mean([score(logits[:, i], marks[:, i]) for i in mixed])
        return found


def _binary_log_probs(logits: Array) -> Array:
    """Returns the log probabilities `[..., 2]` that a label is absent, and present."""
    return jax.nn.log_sigmoid(logits[..., None] * _SIGNS)


def _fit_platt(
    logits: np.ndarray, marks: np.ndarray, centre: Any, stds: tuple[float, float]
) -> np.ndarray:
    """Fits Platt's slope and bias `[2, L]` for each column, under a Gaussian prior."""
    from scipy import optimize, special

    count, spread = logits.shape[1], np.array(stds)[:, None]
    # In these units the loss curves about equally in each direction, which L-BFGS needs.
    weights = special.expit(logits) * special.expit(-logits)
    unit = (np.stack([(weights * logits**2).sum(0), weights.sum(0)]) + spread**-2) ** -0.5

    def loss_and_gradient(steps: np.ndarray) -> tuple[float, np.ndarray]:
        moved = steps.reshape(2, count) * unit
        slope, bias = centre + moved
        scaled = slope * logits + bias
        errors = special.expit(scaled) - marks
        penalty = np.square(moved / spread).sum() / 2
        loss = (np.logaddexp(0, scaled) - marks * scaled).sum() + penalty
        gradient = np.stack([(errors * logits).sum(axis=0), errors.sum(axis=0)]) + moved / spread**2
        return loss, (gradient * unit).ravel()

    lowest = (np.array([[_LEAST_SLOPE], [-np.inf]]) - centre) / unit
    bounds = optimize.Bounds(lowest.ravel(), np.inf)
    best = optimize.minimize(loss_and_gradient, np.zeros(2 * count), jac=True, bounds=bounds)
    return centre + best.x.reshape(2, count) * unit
