"""Rows that a model has not learned from, on which its decisions are fitted."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from uqjax.core.members import Members
from uqjax.core.sampling import Sampling
from uqjax.data.arrays import Split
from uqjax.evaluation.batches import joined, sample_in_batches
from uqjax.inputs.lazy import spread_rows, subset
from uqjax.tasks.base import Samples
from uqjax.tasks.decisions import Source

# The samples of all rows are held at once, so rows are left out beyond this many values.
_MOST_VALUES = 2**29


class Fold(NamedTuple):
    """A model, and examples that it has not been trained on."""

    model: Members
    unseen: Split


@dataclasses.dataclass(frozen=True)
class Validation:
    """One model with its validation rows, or the models of a cross-validation with theirs."""

    folds: tuple[Fold, ...]
    is_given: bool = False
    _drawn: dict[Any, Any] = dataclasses.field(default_factory=dict)

    @property
    def source(self) -> Source:
        count = sum(len(fold.unseen.targets) for fold in self.folds)
        return Source(count, len(self.folds) if len(self.folds) > 1 else 0, self.is_given)

    def thinned(self, most: int) -> "Validation":
        """Returns evenly spaced rows, if there are more than `most`."""
        if self.source.num_examples <= most:
            return self

        def some(split: Split) -> Split:
            rows = spread_rows(len(split.targets), most // len(self.folds))
            return Split(*(subset(part, rows) for part in split))

        return Validation(tuple(Fold(model, some(split)) for model, split in self.folds))

    def sampled(self, sampling: Sampling, **batching: Any) -> tuple[Samples, np.ndarray]:
        """Returns the samples and the targets of the rows. Each sampling is drawn only once."""
        if (which := sampling.identity) not in self._drawn:
            per_row = sampling.scheme.num_samples * self.folds[0].model.task.num_outputs
            most = max(_MOST_VALUES // per_row // len(self.folds), 1)
            samples, targets = [], []
            for model, (inputs, truth) in self.folds:
                rows = spread_rows(len(truth), most)
                some = subset(inputs, rows)
                samples.append(sample_in_batches(model, some, "validating", sampling, **batching))
                targets.append(truth[rows])
            self._drawn[which] = joined(samples), np.concatenate(targets)
        return self._drawn[which]
