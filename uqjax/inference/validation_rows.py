"""Finds the rows on which a trained model's decisions are fitted."""

import dataclasses
import functools
import warnings
from typing import Any

import numpy as np

from uqjax.core.provenance import IN_MEMORY
from uqjax.core.rows import row_hashes
from uqjax.data.arrays import Split
from uqjax.data.dataset import Dataset
from uqjax.data.examples import load_test_split, open_for
from uqjax.data.options import DataOptions
from uqjax.data.splits import first_split
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.decisions import NO_VALIDATION
from uqjax.evaluation.validation import Fold, Validation
from uqjax.runs import unseen_rows
from uqjax.runs.fit import prepare_again
from uqjax.training.run_data import dataset_of

# The number of folds for a model whose validation rows were all used to choose its epoch.
_FOLDS = 5


@dataclasses.dataclass
class ValidationRows:
    """Where a model's validation rows come from. Nothing is loaded or trained until it is needed.

    Attributes:
        given: The user's own validation data, which is preferred to any other.
        folds: The number of folds, or 0 for the validation split. By default it is the model's.
        moved_to: The model's own data, if that is not where its record says.
        loaded: That data, once it has been read.
    """

    model: Ensemble
    given: Any = None
    folds: int | None = None
    moved_to: Any = None
    data_dir: str | None = None
    loaded: Dataset | None = None
    _used: Validation | None = None

    def __post_init__(self) -> None:
        if self.given is not None and self.folds:
            raise InputError("Give validation or folds, and not both.")

    @property
    def own_data(self) -> Dataset:
        self.model.spec.check_has_provenance()
        self.loaded = self.loaded or dataset_of(self.model.spec, self.moved_to, self.data_dir)
        return self.loaded

    @property
    def hashes(self) -> dict[str, np.ndarray]:
        """The hashes of any rows that were given, for counting those that the model has seen."""
        if self.given is None:
            return {}
        return {"validation": row_hashes(self._given_rows.folds[0].unseen.inputs)}

    def for_decisions(self, *, needs_same_rows: bool) -> Validation:
        """Returns the rows to fit decisions on, which are by default those of the earlier ones."""
        spec = self.model.spec
        sources = [each.source for each in self.model.calibration.decisions.named.values()]
        if self.given is None and self.folds is None and any(each.given for each in sources):
            self.given = spec.provenance.in_memory.validation
            if self.given is None and needs_same_rows:
                raise InputError("They were fitted on rows that were given in Python.")
        if self.given is not None:
            return self._given_rows
        if self.folds is None and spec.provenance.in_memory.folds:
            self._used = spec.provenance.in_memory.folds
            return self._used
        if (folds := self.folds) is None:
            folds = max((each.folds for each in sources), default=0) or spec.training.folds
            if not folds and spec.stopping_share == 1:
                folds = _FOLDS
            init_is_gone = spec.provenance.init and spec.provenance.init.source == IN_MEMORY
            if folds and (init_is_gone or not unseen_rows.can_cross_validate(spec, self.own_data)):
                folds = 0
        if folds:
            job = prepare_again(spec, self.moved_to, self.data_dir)
            self._used = unseen_rows.cross_validated(job, folds)
        if not (found := self._own_rows()):
            raise InputError(
                f"{NO_VALIDATION} Rows that a run behind the model has used do not count. Give "
                "validation, or train with a validation_fraction above 0 or with folds."
            )
        unseen_rows.refuse_flawed(found)
        return found

    def for_baseline(self) -> Validation | None:
        """Returns the rows of the decisions just fitted, or else any that need no training."""
        if self.given is not None:
            return self._given_rows
        if (found := self._own_rows()) and found.flaw == unseen_rows.SEEN_BY_INIT:
            warnings.warn(
                f"What is compared or tuned here may be too sure, because {found.flaw}. Give "
                "unseen rows as validation_split.",
                stacklevel=2,
            )
        return found

    def _own_rows(self) -> Validation | None:
        self._used = self._used or unseen_rows.held_out(self.model, self.own_data)
        return self._used

    @functools.cached_property
    def _given_rows(self) -> Validation:
        model, reading = self.model, self.model.spec.reading_of_new_data({})
        stored = open_for(model.scaling, model.task.form, self.given, reading)
        only = list(stored.splits) if len(stored.splits) == 1 else []
        if not (name := first_split(stored, "validation", *only)):
            raise InputError(f"{stored.name} has several splits, and none is for validation.")
        reading = dataclasses.replace(reading, test_split=name)
        split = labelled_split(model, stored, reading, "the validation inputs")
        return Validation((Fold(model, split),), is_given=True)


def labelled_split(model: Ensemble, data: Any, reading: DataOptions, name: str) -> Split:
    """Loads the split of `data` that `reading` names as the test split, and checks it."""
    inputs, targets = load_test_split(data, model.scaling, model.task.form, reading)
    if model.spec.architecture.traits.standardises_inputs:
        model.scaling.warn_if_unlike(inputs, name)
    if not model.task.fits(model.task.form, targets):
        raise InputError(f"The data has {targets.shape[1]} targets, unlike the model.")
    return Split(inputs, targets)
