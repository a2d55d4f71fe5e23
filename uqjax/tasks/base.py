"""The `Task` interface, which is all that the rest of uqjax knows of a task."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from uqjax.data.arrays import TaskName
from uqjax.data.dataset import LEAST_ROWS, Dataset
from uqjax.data.targets import TargetForm
from uqjax.errors import InputError
from uqjax.machine.blocks import over_blocks, shape_of
from uqjax.machine.small_programs import jit_by_size
from uqjax.machine.stacking import concatenate
from uqjax.tasks.decisions import Decisions, Goals

# Samples `[S, N, ...]` and a prediction `[N, ...]` are pytrees, whose form is the task's own.
Samples = Any
Prediction = Any
Arrays = dict[str, np.ndarray]
# A decision's goals and fitted values by name, such as its coverage and its threshold.
Fitted = dict[str, Any]

# Reports draw from one fixed key, so that they depend on the predictions alone.
REPORT_SEED = 0
# On a block of up to this size, optimising a program takes longer than running it.
_FEW_VALUES = 2**18


class Tally(NamedTuple):
    """The totals of one pass over a data set's samples, from which its scores are computed.

    The axis K is for the curve over sample counts: entry k uses the first `counts[k]` samples.

    Attributes:
        means: Each figure's mean over the examples, `[K]`.
        uncertainty: The task's total uncertainty, `[N, K]`.
        by_example: The figures `[N]` of all samples.
        sums: Whatever else the task adds up over the examples.
    """

    means: Arrays
    uncertainty: np.ndarray
    by_example: Arrays
    sums: dict[str, Any]

    def followed_by(self, other: Self) -> "Tally":
        """Returns the tally of both sets of examples."""
        ours, theirs = len(self.uncertainty), len(other.uncertainty)

        def mean(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return (ours * first + theirs * second) / (ours + theirs)

        rows = concatenate([(each.uncertainty, each.by_example) for each in (self, other)])
        sums = jax.tree.map(np.add, self.sums, other.sums)
        return Tally(jax.tree.map(mean, self.means, other.means), *rows, sums)


class BlockFigures(NamedTuple):
    """The figures of a block of n rows. `Task.tally` adds the blocks up.

    Attributes:
        by_count: The figures `[K, n]`, where entry k uses the first `counts[k]` samples.
        of_all: Further figures `[n]`, of all samples.
        sums: Sums over the rows that are not padding.
    """

    by_count: dict[str, Array]
    of_all: dict[str, Array]
    sums: dict[str, Any]


class Task(abc.ABC):
    """What a network predicts. A task owns its loss, its prediction, its decisions and its scores.

    A subclass is a frozen dataclass, and `config.json` stores its fields.
    """

    name: ClassVar[TaskName]
    error_score: ClassVar[str]
    """The score that counts mistakes, as opposed to judging probabilities."""
    uncertainties: ClassVar[tuple[str, ...]]
    """The figures that need no labels. The first is the total uncertainty."""
    ood_scores: ClassVar[tuple[str, ...]]
    """The figures of an example that serve as OOD scores, besides the total uncertainty."""
    losses: ClassVar[tuple[str, ...]]
    """The figures of an example whose means get error bars."""
    meaning_of_outputs: ClassVar[str]
    """What a network's outputs must be, for a message."""
    refused_settings: ClassVar[Mapping[str, str]] = {}
    """The training settings and goals that this task cannot honour, each with its message."""
    default_coverage: ClassVar[float | None] = None
    """The coverage that a new model is calibrated for."""
    scaling_moves_sets: ClassVar[bool] = True
    """Whether conformal sets depend on the scaling, so that the two need separate rows."""
    training_defaults: ClassVar[Mapping[str, Any]] = {}
    """The training settings that suit this task, whatever the inputs."""
    default_model: ClassVar[str | None] = None
    """The name of the model that trains from scratch, if the kind of input does not decide."""
    largest_batch: ClassVar[float] = math.inf
    """The largest batch size by default."""
    least_rows: ClassVar[int] = LEAST_ROWS
    """With fewer validation rows, a model is left uncalibrated."""

    classes: tuple[str, ...] | None

    @classmethod
    @abc.abstractmethod
    def of(cls, data: Dataset) -> Self:
        """Returns the task of learning this data."""

    @property
    @abc.abstractmethod
    def num_outputs(self) -> int: ...

    @property
    def map_size(self) -> tuple[int, ...]:
        """The height and width, if the network gives its outputs for each pixel."""
        return ()

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of a network's outputs for one example."""
        return *self.map_size, self.num_outputs

    @property
    def form(self) -> TargetForm:
        return TargetForm(self.name, self.classes)

    @property
    @abc.abstractmethod
    def bare(self) -> Self:
        """The task without its names and units. Scoring needs neither, so programs are shared."""

    def fits(self, form: TargetForm, targets: np.ndarray) -> bool:
        """Whether a network for this task predicts such targets."""
        return form == self.form

    def check_settings(self, settings: Any) -> None:
        """Refuses the settings in a `Training` or `Goals` that this task cannot honour."""
        for name, message in self.refused_settings.items():
            if getattr(settings, name, None):
                raise InputError(message)

    # Training

    def decode(self, outputs: Array) -> Samples:
        """Turns a network's outputs `[S, N, *output_shape]` into samples."""
        return outputs

    def standard(self, outputs: Array) -> Any:
        """Returns a network's outputs as its loss sees them."""
        return outputs

    def for_loss(self, outputs: Array, targets: Array) -> tuple[Any, Array]:
        """Returns the two arguments of a loss function."""
        return outputs, targets

    @abc.abstractmethod
    def loss(self, predicted: Any, targets: Array) -> Array:
        """Returns the loss of each example."""

    @abc.abstractmethod
    def scores(self, samples: Samples, targets: Array) -> dict[str, Array]:
        """Returns the validation scores of an epoch."""

    def curvature(self, predicted: Any) -> tuple[Array, Array]:
        """Returns the loss's Hessian over each example's outputs, as its diagonal and a vector p.

        The other entries are -p[c] * p[d].
        """
        raise NotImplementedError

    @abc.abstractmethod
    def divergence(self, samples: Samples) -> Array:
        """Computes the KL divergence `[S, N]` from the first sample to each."""

    # Predicting

    @abc.abstractmethod
    def predict(
        self, samples: Samples, decisions: Decisions, distance: Array | None = None
    ) -> Prediction:
        """Averages samples and applies the decisions. Nothing else in uqjax applies one.

        `distance` `[N]` is the OOD score that `decisions.distance` names. An export traces this
        function, so it uses only operations that ONNX has.
        """

    @abc.abstractmethod
    def uncertainty(self, prediction: Prediction) -> Array:
        """Returns the OOD score `[N]` of a model that has no distances."""

    def doubt(self, prediction: Prediction) -> np.ndarray:
        """Returns the acquisition score `[N]` of active learning: high if a label would help."""
        return np.asarray(self.uncertainty(prediction))

    def moved(self, found: Any, offset: tuple[float, ...] | None) -> Any:
        """Adds a layout's `target_offset` back to samples, or to a prediction."""
        return found

    def predict_in_blocks(
        self, samples: Samples, decisions: Decisions, distance: np.ndarray | None = None
    ) -> Prediction:
        """Does what `predict` does for samples of any size, and returns NumPy arrays."""
        # `source` is static, so each new one would cause another compilation.
        plain = Decisions(*(each and each.replace(source=None) for each in decisions))

        def of_block(block: Samples, distance: Array | None, _: Any) -> tuple[Prediction, None]:
            return _predict(self.bare, block, plain, distance), None

        return over_blocks(of_block, samples, distance)[0]

    @abc.abstractmethod
    def as_samples(self, prediction: Prediction) -> Samples:
        """Returns a prediction as a single sample of the task `of_predictions`."""

    @property
    def of_predictions(self) -> "Task":
        """The task that scores what `as_samples` returns."""
        return self

    @abc.abstractmethod
    def outputs(self, prediction: Prediction) -> dict[str, Array]:
        """Returns what an exported file gives, in order."""

    def precision_of(self, prediction: Prediction, tolerance: float) -> np.ndarray | float:
        """Returns the scale of the outputs. An export may be off by `tolerance` times this."""
        return 1.0

    @abc.abstractmethod
    def columns(self, prediction: Prediction, distances: Arrays, each_class: bool | None) -> Arrays:
        """Returns the columns of `predict`, given any OOD scores from features."""

    @abc.abstractmethod
    def arrays(self, samples: Samples, targets: np.ndarray | None) -> dict[str, Any]:
        """Names the samples and targets as an .npz file for `score` has them."""

    # Calibrating

    @abc.abstractmethod
    def fit_scaling(self, samples: Samples, targets: np.ndarray, goals: Goals) -> Fitted:
        """Fits the scaling that calibrates the prediction: temperatures, or a variance scale."""

    def fit_thresholds(
        self, prediction: Prediction, targets: np.ndarray, goals: Goals, independent: np.ndarray
    ) -> dict[str, Fitted]:
        """Fits the sets and the abstention that `goals` asks for, on a scaled prediction.

        `independent` marks rows of which no two are of one group.
        """
        return {}

    def read_decisions(self, entries: Mapping[str, Any]) -> Decisions:
        """Undoes `Decisions.entries`, and refuses what this task cannot apply."""
        outputs = jax.ShapeDtypeStruct((1, 1, *self.output_shape), np.float32)
        try:
            decisions = Decisions.of_entries(entries)
            jax.eval_shape(
                lambda x: self.predict(self.decode(x), decisions, x.ravel()[:1]), outputs
            )
        except (ValueError, KeyError, AttributeError, TypeError) as error:
            raise InputError(
                f"These are no decisions for this model ({type(error).__name__}: {error})."
            ) from error
        return decisions

    def tie(self, nll: float) -> float:
        """Returns the largest gain on this NLL that is too small to matter."""
        return 0.01 * nll

    def doubt_about_scaling(self, samples: Samples, targets: np.ndarray) -> str | None:
        """Returns why a scaling on these rows is mostly noise, however many they are, or None."""
        return None

    @abc.abstractmethod
    def score_decisions(
        self, prediction: Prediction, targets: np.ndarray, scores: Mapping[str, float]
    ) -> dict[str, dict[str, float]]:
        """Says how each decision did on test rows, on which the prediction has these `scores`."""

    # Scoring

    @abc.abstractmethod
    def block_figures(
        self, samples: Samples, targets: Array, where: Array, counts: Array
    ) -> BlockFigures:
        """Computes the figures of a block of rows with `uqjax.metrics`, under `jit`."""

    @abc.abstractmethod
    def placeholder_targets(self, samples: Samples) -> np.ndarray:
        """Returns any valid targets, so that unlabelled inputs need no program of their own."""

    @abc.abstractmethod
    def main_scores(self, tally: Tally) -> Arrays:
        """Returns the scores `[K]` that every report has."""

    @abc.abstractmethod
    def further_scores(self, samples: Samples, tally: Tally) -> dict[str, float]:
        """Returns the other scores of a full report, for all samples."""

    def intervals(self, tally: Tally, of_means: dict[str, list[float]]) -> dict[str, list[float]]:
        """Returns 95% intervals of the scores, given bootstrap intervals of the mean `losses`."""
        return of_means

    def tally(
        self, samples: Samples, targets: np.ndarray | None = None, counts: Sequence[int] = ()
    ) -> Tally:
        """Adds up the figures of all rows. The sample `counts` ascend to S, the default."""
        num_samples, size, *_ = shape_of(samples)
        targets = self.placeholder_targets(samples) if targets is None else targets
        figures = functools.partial(
            _figures, self.bare, np.array(counts or [num_samples], np.int32)
        )
        (uncertainty, by_example), (totals, sums) = over_blocks(figures, samples, targets)
        means = {name: total.sum(axis=1) / size for name, total in totals.items()}
        return Tally(means, uncertainty, by_example, sums)


@dataclasses.dataclass(frozen=True)
class TaskWithClasses(Task):
    """A task whose network gives a logit for each of its `classes`."""

    error_score = "error"
    uncertainties: ClassVar[tuple[str, ...]] = ("entropy", "mutual_information")
    ood_scores: ClassVar[tuple[str, ...]] = ("mutual_information",)
    losses: ClassVar[tuple[str, ...]] = ("brier", "error", "nll")

    classes: tuple[str, ...]

    @classmethod
    def of(cls, data: Dataset) -> Self:
        return cls(data.classes or ())

    @property
    def num_outputs(self) -> int:
        return len(self.classes)

    @property
    def bare(self) -> Self:
        return type(self)(())

    def uncertainty(self, prediction: Prediction) -> Array:
        return prediction.total

    def score_decisions(
        self, prediction: Prediction, targets: np.ndarray, scores: Mapping[str, float]
    ) -> dict[str, dict[str, float]]:
        return {"scaling": {name: scores[name] for name in ("nll", "brier", "ece")}}


def present_fields(prediction: Prediction, *, without: Sequence[str] = ()) -> dict[str, Array]:
    """Returns the fields of a prediction that are not None, in order."""
    fields = prediction._asdict().items()
    return {name: x for name, x in fields if x is not None and name not in without}


def for_each_row(metric: Callable[..., Array], predicted: Any, targets: Array) -> Array:
    """Scores each row of `predicted` `[K, n, ...]` alone, with a metric that averages over rows."""

    def of_row(*row: Any) -> Array:
        return metric(*jax.tree.map(lambda leaf: leaf[None], row))

    return jax.vmap(jax.vmap(of_row), (0, None))(predicted, targets)


@functools.partial(jit_by_size, most_values=_FEW_VALUES, static_argnums=0)
def _predict(
    task: Task, samples: Samples, decisions: Decisions, distance: Array | None
) -> Prediction:
    return task.predict(samples, decisions, distance)


@functools.partial(jit_by_size, most_values=_FEW_VALUES, static_argnums=0)
def _figures(task: Task, counts: Array, samples: Samples, targets: Array, where: Array) -> Any:
    by_count, of_all, sums = task.block_figures(samples, targets, where, counts)
    by_example = {name: values[-1] for name, values in by_count.items()} | of_all
    # The host adds the rows up, in float64.
    totals = {name: jax.numpy.where(where, values, 0) for name, values in by_count.items()}
    return (by_count[task.uncertainties[0]].T, by_example), (totals, sums)
