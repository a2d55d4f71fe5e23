"""Rows that a model has not learned from, on which its decisions are fitted."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from uqjax.core.calibration import KNN
from uqjax.core.sampling import Sampling
from uqjax.data.arrays import Split
from uqjax.ensemble import Ensemble
from uqjax.evaluation.batches import joined, sample_in_batches
from uqjax.evaluation.decisions import Rows
from uqjax.evaluation.features import ood_score
from uqjax.evaluation.maps import kept_targets
from uqjax.inputs.lazy import spread_rows
from uqjax.resources import within_memory
from uqjax.tasks.base import Samples
from uqjax.tasks.decisions import UNCERTAINTY, Source

# The samples of all rows are held at once, so rows are left out beyond this many values.
_MOST_VALUES = within_memory(2**31, share=0.125) // 4


class Fold(NamedTuple):
    """A model, and examples that it has not been trained on, with their groups if they have any."""

    model: Ensemble
    unseen: Split
    groups: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Fold":
        groups = None if self.groups is None else self.groups[rows]
        return Fold(self.model, self.unseen.take(rows), groups)


@dataclasses.dataclass(frozen=True)
class Validation:
    """One model with its validation rows, or the models of a cross-validation with theirs.

    Attributes:
        flaw: Why the rows are not truly unseen. They may then serve comparisons, but no decision.
    """

    folds: tuple[Fold, ...]
    is_given: bool = False
    flaw: str | None = None
    _drawn: dict[Any, Any] = dataclasses.field(default_factory=dict)

    @property
    def source(self) -> Source:
        count = sum(len(fold.unseen.targets) for fold in self.folds)
        return Source(count, len(self.folds) if len(self.folds) > 1 else 0, self.is_given)

    @property
    def groups(self) -> np.ndarray | None:
        each = [fold.groups for fold in self.folds if fold.groups is not None]
        return np.concatenate(each) if each else None

    def thinned(self, most: int) -> "Validation":
        """Returns evenly spaced rows, if there are more than `most`."""
        if self.source.num_examples <= most:
            return self
        count = max(most // len(self.folds), 1)
        folds = tuple(f.take(spread_rows(len(f.unseen.targets), count)) for f in self.folds)
        return Validation(folds, self.is_given, self.flaw)

    def within_memory(self, sampling: Sampling) -> "Validation":
        per_row = sampling.scheme.num_samples * self.folds[0].model.task.num_outputs
        return self.thinned(_MOST_VALUES // per_row)

    def sampled(self, sampling: Sampling, **batching: Any) -> tuple[Samples, np.ndarray]:
        """Returns the samples and the targets of the rows. Each sampling is drawn only once."""
        if (which := sampling.identity) not in self._drawn:
            folds = self.within_memory(sampling).folds
            samples = [
                sample_in_batches(
                    fold.model, fold.unseen.inputs, "validating", sampling, **batching
                )
                for fold in folds
            ]
            targets = [kept_targets(fold.model.task, fold.unseen.targets) for fold in folds]
            self._drawn[which] = joined(samples), np.concatenate(targets)
        return self._drawn[which]

    def rows(self, sampling: Sampling, score: str | None, **batching: Any) -> Rows:
        """Returns the rows to fit decisions on, with the OOD score of this name."""
        some, views = self.within_memory(sampling), sampling.scheme.views
        each: list[Any] = [
            ood_score(fold.model, fold.unseen.inputs, score, views, **batching)
            for fold in some.folds
        ]
        distance = None if each[0] is None else np.concatenate(each)
        samples, targets = self.sampled(sampling, **batching)
        known = self.folds[0].model.calibration.known.features
        own = known.own_knn() if known is not None and score == KNN else None
        return Rows(samples, targets, score or UNCERTAINTY, distance, some.groups, own)
