"""Classification: one class for each input. Samples are logits `[S, N, C]`."""

import dataclasses
import functools
import re
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from uqjax import calibration, metrics
from uqjax.calibration._conformal import conformal_scores, with_top_class
from uqjax.machine.blocks import shape_of
from uqjax.tasks import mixtures
from uqjax.tasks.abstention import abstains, fit_abstention, score_abstention
from uqjax.tasks.base import (
    Arrays,
    BlockFigures,
    Fitted,
    Tally,
    Task,
    TaskWithClasses,
    for_each_row,
    present_fields,
)
from uqjax.tasks.calibration_errors import NUM_BINS, gaps_by_class, top_label_scores
from uqjax.tasks.correlation import centred_squares, mean_correlation
from uqjax.tasks.decisions import Decision, Decisions, Goals, Source
from uqjax.tasks.running import running_means, running_mixture_nll, running_mutual_information
from uqjax.tasks.temperature import best_temperature

SET_SEPARATOR = "|"
# With more classes, `predict` gives each one's probability only on request.
_MOST_COLUMNS = 100
# At 1 the samples' probabilities are averaged. The last is close to averaging their logits.
_SAMPLE_TEMPERATURES = (1.0, 2.0, 4.0, 8.0, 16.0)
# With fewer validation mistakes than these, a fitted temperature is mostly noise.
FEW_MISTAKES = 10


class ClassPrediction(NamedTuple):
    """What a classifier's `apply` returns for N inputs. It is a pytree."""

    log_probs: Array
    """The logs of `probs`."""
    total: Array
    """The predictive entropy `[N]`, in nats and before any temperature."""
    aleatoric: Array
    """The expected entropy `[N]`, likewise."""
    epistemic: Array
    """The mutual information `[N]`, which is the difference of those two."""
    max_logit: Array
    """The largest logit `[N]`, averaged over the samples."""
    set: Array | None = None
    """Which classes are in the conformal set, `[N, C]`. It is None without a `coverage`."""
    abstain: Array | None = None
    """Whether not to answer, `[N]`. It is None without a `target_risk`."""
    unfamiliar: Array | None = None
    """Whether the input is unlike the training data, `[N]`. It is None at `unfamiliar_rate=0`."""

    @property
    def probs(self) -> Array:
        """The calibrated probabilities `[N, C]`."""
        return jnp.exp(self.log_probs)

    @property
    def confidence(self) -> Array:
        """The largest probability, `[N]`."""
        return jnp.exp(self.log_probs.max(axis=-1))


@dataclasses.dataclass(frozen=True)
class Classification(TaskWithClasses):
    """Each input has exactly one of the `classes`."""

    name = "classification"
    ood_scores = ("mutual_information", "confidence", "energy", "max_logit")
    meaning_of_outputs = "a logit for each class"
    refused_settings: ClassVar[Mapping[str, str]] = {
        "std_weighting": "std_weighting is for regression, so leave it out."
    }
    from_logits: ClassVar[bool] = True

    # Training

    def loss(self, predicted: Array, targets: Array) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(predicted, targets)

    def scores(self, samples: Array, targets: Array) -> dict[str, Array]:
        mean = metrics.log_mean_probs(samples, from_logits=self.from_logits)
        scores = _SCORES | {"ece": metrics.expected_calibration_error}
        return {name: score(mean, targets, from_logits=True) for name, score in scores.items()}

    def curvature(self, predicted: Array) -> tuple[Array, Array]:
        probs = jax.nn.softmax(predicted)
        return probs * (1 - probs), probs

    def divergence(self, samples: Array) -> Array:
        return mixtures.divergence(jax.nn.log_softmax(samples))

    # Predicting

    def predict(
        self, samples: Array, decisions: Decisions, distance: Array | None = None
    ) -> ClassPrediction:
        logits = samples if self.from_logits else jnp.log(samples)
        each = jax.nn.log_softmax(logits)
        log_probs = mixtures.log_mean(each)
        total, aleatoric = mixtures.entropy(log_probs), mixtures.entropy(each).mean(axis=0)
        epistemic = mixtures.differ(samples) * jnp.maximum(total - aleatoric, 0)
        scaling, conformal, abstention, _ = decisions
        if scaling:
            if "sample_temperature" in scaling.values:
                softened = jax.nn.log_softmax(logits / scaling["sample_temperature"])
                log_probs = mixtures.log_mean(softened)
            log_probs = jax.nn.log_softmax(log_probs / scaling["temperature"])
        found = ClassPrediction(log_probs, total, aleatoric, epistemic, logits.max(-1).mean(0))
        if conformal:
            scores = conformal_scores(log_probs, conformal["score"])
            threshold = jnp.reshape(conformal["threshold"], (1, -1))
            found = found._replace(set=with_top_class(scores <= threshold, log_probs))
        found = found._replace(unfamiliar=decisions.flags(distance, self.uncertainty(found)))
        if abstention:
            found = found._replace(abstain=abstains(found, abstention["threshold"]))
        return found

    def doubt(self, prediction: ClassPrediction) -> np.ndarray:
        """Returns 1 minus the margin between the two most probable classes."""
        second, first = np.exp(np.partition(prediction.log_probs, -2, axis=1)[:, -2:]).T
        return 1 - (first - second)

    def as_samples(self, prediction: ClassPrediction) -> Array:
        return prediction.log_probs[None]

    @property
    def of_predictions(self) -> Task:
        return Classification(self.classes)

    def outputs(self, prediction: ClassPrediction) -> dict[str, Array]:
        found = present_fields(prediction, without=("log_probs", "max_logit"))
        return {"probabilities": prediction.probs} | found

    def columns(
        self, prediction: ClassPrediction, distances: Arrays, each_class: bool | None
    ) -> Arrays:
        log_probs, names = np.asarray(prediction.log_probs), np.array(self.classes)
        probs = np.exp(log_probs)
        columns: dict[str, Any] = {"class": names[log_probs.argmax(1)], "confidence": probs.max(1)}
        columns |= {name: getattr(prediction, name) for name in ("total", "aleatoric", "epistemic")}
        if prediction.set is not None:
            has_bar = any(SET_SEPARATOR in name for name in self.classes)
            ranks = np.argsort(-log_probs, axis=1, kind="stable")
            escaped = np.array(
                [re.sub(r"([|\\])", r"\\\1", n) if has_bar else n for n in self.classes]
            )
            sets = (escaped[r[row[r]]] for row, r in zip(prediction.set, ranks, strict=True))
            columns["set"] = np.array([SET_SEPARATOR.join(members) for members in sets])
            columns["set_size"] = prediction.set.sum(axis=1)
        if prediction.abstain is not None:
            columns["abstain"] = prediction.abstain
        if distances:
            columns |= {"max_logit": prediction.max_logit} | distances
        if prediction.unfamiliar is not None:
            columns["unfamiliar"] = prediction.unfamiliar
        return columns | probability_columns(self.classes, probs, each_class)

    def arrays(self, samples: Array, targets: np.ndarray | None) -> dict[str, Any]:
        return {"logits": samples, "labels": targets}

    # Calibrating

    def fit_scaling(self, samples: Array, targets: np.ndarray, goals: Goals) -> Fitted:
        """Picks a temperature for the samples from a grid, and fits one for their average."""

        def fit(first: Fitted) -> tuple[float, Fitted]:
            unscaled = Decisions(Decision.of(first | {"temperature": 1}, Source(0)))
            log_probs = self.predict_in_blocks(samples, unscaled).log_probs
            softening = first.get("sample_temperature", 1)
            product, nll = best_temperature(log_probs * softening, targets)
            return nll, first | {"temperature": product / softening}

        if goals.scale_samples is False:
            return fit({})[1]
        candidates = _SAMPLE_TEMPERATURES if len(samples) > 1 else _SAMPLE_TEMPERATURES[:1]
        with warnings.catch_warnings(action="ignore"):  # Only the winner's warnings matter.
            best = min(candidates, key=lambda t: fit({"sample_temperature": t})[0])
        return fit({"sample_temperature": best})[1]

    def fit_thresholds(
        self,
        prediction: ClassPrediction,
        targets: np.ndarray,
        goals: Goals,
        independent: np.ndarray,
    ) -> dict[str, Fitted]:
        found: dict[str, Fitted] = {}
        if (coverage := goals.coverage) is not None:
            how: Any = {
                "score": goals.conformal_score or "lac",
                "per_class": goals.per_class is not False,
            }
            fit = (
                calibration.conformal_class_thresholds
                if how["per_class"]
                else calibration.conformal_threshold
            )
            threshold = fit(
                prediction.log_probs,
                targets,
                alpha=1 - coverage,
                score=how["score"],
                from_logits=True,
            )
            found["conformal"] = {"coverage": coverage, **how, "threshold": threshold}
        if (risk := goals.target_risk) is not None:
            is_wrong = prediction.log_probs.argmax(axis=1) != targets
            found["abstention"] = fit_abstention(prediction, is_wrong, independent, risk)
        return found

    def doubt_about_scaling(self, samples: Array, targets: np.ndarray) -> str | None:
        answers = self.predict_in_blocks(samples, Decisions()).log_probs.argmax(axis=1)
        mistakes = (answers != targets).sum()
        if mistakes >= FEW_MISTAKES:
            return None
        return (
            f"a temperature rests on {mistakes} wrong of the {len(targets):,} validation examples"
        )

    def score_decisions(
        self, prediction: ClassPrediction, targets: np.ndarray, scores: Mapping[str, float]
    ) -> dict[str, dict[str, float]]:
        found: dict[str, Any] = super().score_decisions(prediction, targets, scores)
        if (sets := prediction.set) is not None:
            covered = sets[np.arange(len(sets)), targets]
            counts = np.bincount(targets)
            lowest = (np.bincount(targets, covered)[counts > 0] / counts[counts > 0]).min()
            found["conformal"] = {"coverage": covered.mean(), "lowest_class_coverage": lowest}
            found["conformal"]["set_size"] = sets.sum(axis=1).mean()
        if prediction.abstain is not None:
            is_wrong = prediction.log_probs.argmax(axis=1) != targets
            found["abstention"] = score_abstention(prediction, is_wrong)
        return found

    # Scoring

    def block_figures(
        self, samples: Array, targets: Array, where: Array, counts: Array
    ) -> BlockFigures:
        probs = jax.nn.softmax(samples) if self.from_logits else samples
        means, form = running_means(probs, counts), {"from_logits": self.from_logits}
        entropy = metrics.entropy(means)
        expected = running_means(metrics.entropy(samples, **form), counts)
        nlls = for_each_row(functools.partial(metrics.nll, **form), samples, targets)
        by_count = {
            "error": for_each_row(metrics.error_rate, means, targets),
            "nll": running_mixture_nll(nlls, counts),
            "brier": for_each_row(metrics.brier_score, means, targets),
            "entropy": entropy,
            "mutual_information": running_mutual_information(samples, entropy, expected, counts),
        }
        # The OOD score "confidence" is 1 - top_probability, in a form that does not round to 0.
        of_all = {"confidence": metrics.ood_score(means[-1:], score="confidence")}
        of_all["top_probability"] = means[-1].max(axis=-1)
        if self.from_logits:
            of_all["energy"] = metrics.ood_score(samples, score="energy", from_logits=True)
            of_all["max_logit"] = metrics.ood_score(samples, score="max_logit", from_logits=True)
        empty = metrics.ClassificationTotals.empty(num_bins=NUM_BINS)
        sums = {
            "totals": jax.vmap(lambda mean: empty.update(mean, targets, where=where))(means),
            "class_gaps": gaps_by_class(means[-1], targets, where),
        }
        if len(samples) > 1:
            sums |= {
                "expected_entropy": expected[-1].sum(where=where),
                "probability_variance": metrics.probability_variance(probs).sum(where=where),
                "disagreement": metrics.disagreement(probs).sum(where=where),
                "squares": centred_squares(probs, where),
            }
        return BlockFigures(by_count, of_all, sums)

    def placeholder_targets(self, samples: Array) -> np.ndarray:
        return np.zeros(shape_of(samples)[1], np.int32)

    def main_scores(self, tally: Tally) -> Arrays:
        totals = jax.tree.map(np.float32, tally.sums["totals"])
        each = (jax.tree.map(lambda leaf: leaf[k], totals) for k in range(len(totals.high)))  # noqa: B023
        ece = np.array([point.compute()["ece"] for point in each])
        return {name: tally.means[name] for name in _SCORES} | {"ece": ece}

    def further_scores(self, samples: Array, tally: Tally) -> dict[str, float]:
        rows, sums = tally.by_example, tally.sums
        confidence, correct = rows["top_probability"], 1 - rows["error"]
        ranks = -rows["confidence"] if self.from_logits else confidence
        ranked = top_label_scores(confidence, correct, ranks)
        figures = {
            "ece_if_calibrated": ranked["ece_if_calibrated"],
            "ece_equal_mass": ranked["ece_equal_mass"],
            "classwise_ece": abs(sums["class_gaps"]).sum(axis=1).mean() / len(correct),
            "max_calibration_error": ranked["max_calibration_error"],
            "brier_top_label": np.square(confidence - correct).mean(dtype=float),
            "aurc": ranked["aurc"],
        }
        if len(samples) == 1:
            return figures
        names = ("expected_entropy", "probability_variance", "disagreement")
        figures |= {name: sums[name] / len(correct) for name in names}
        correlation = mean_correlation(samples, sums["squares"], from_logits=self.from_logits)
        return figures | {"correlation": correlation}

    def intervals(self, tally: Tally, of_means: dict[str, list[float]]) -> dict[str, list[float]]:
        errors = tally.by_example["error"]  # With few mistakes, a bootstrap is far too sure.
        _, low, high = metrics.binomial_interval(errors.sum(), len(errors))
        return of_means | {"error": [float(low), float(high)]}


@dataclasses.dataclass(frozen=True)
class Probabilities(Classification):
    """Classification of samples given as probabilities. As logits, one could change its ECE bin."""

    from_logits = False


_SCORES: dict[str, Any] = {
    "error": metrics.error_rate,
    "nll": metrics.nll,
    "brier": metrics.brier_score,
}


def probability_columns(classes: tuple[str, ...], probs: np.ndarray, asked: bool | None) -> Arrays:
    """Returns a column `p_NAME` for each class, if `asked`, or by default if they are few."""
    is_wanted = len(classes) <= _MOST_COLUMNS if asked is None else asked
    return {f"p_{name}": p for name, p in zip(classes, probs.T, strict=True)} if is_wanted else {}
