"""Decides whether the output layer of `init` predicts the data's classes, and in which order."""

import dataclasses
import functools
import logging
import unicodedata
import warnings
from collections.abc import Sequence

import jax
import numpy as np

from uqjax.core.members import Members
from uqjax.core.provenance import UNKNOWN
from uqjax.core.spec import Spec
from uqjax.data.dataset import Dataset
from uqjax.data.labels import numbered_classes
from uqjax.machine import hosts
from uqjax.methods.deterministic import Deterministic
from uqjax.models.weights import Weights
from uqjax.tasks import Classification
from uqjax.training import inheritance
from uqjax.training.defaults import Settings
from uqjax.training.trial import rows_of_each_class, run_once

log = logging.getLogger(__name__)

# A layer is far better than chance if it gains this much on it, or half of what there is to gain.
_CLEAR_GAIN = 0.3

Order = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Match:
    """How the outputs of `init` relate to the data's classes.

    Attributes:
        obstacle: Why the layer cannot be kept, as words that follow "init". None if it can.
        order: For each class, the output of a weights file. None leaves the layer as it is.
    """

    obstacle: str | None = None
    order: Order | None = None


class OutputLayer:
    """The output layer of `init`, beside the data. The network runs only if it must."""

    def __init__(self, init: Members | Weights, data: Dataset, chosen: Settings) -> None:
        self._init, self._data, self._chosen = init, data, chosen
        self._classes = data.classes or ()

    @functools.cached_property
    def match(self) -> Match:
        init = self._init
        return self._of_run(init.spec) if isinstance(init, Members) else self._of_weights(init)

    def accuracy(self, order: Order | None) -> float:
        """Returns the share of each class's training rows that it gets right, averaged."""

        def measure() -> float:
            outputs, labels = self._outputs_and_labels
            is_right = outputs[:, order or slice(None)].argmax(axis=1) == labels
            return float(np.mean([is_right[labels == each].mean() for each in np.unique(labels)]))

        return hosts.from_leader(measure)  # Hosts might round differently.

    def _of_run(self, run: Spec) -> Match:
        data = self._data
        if not run.task.fits(data.form, data.train.targets):
            return Match("predicts other classes or targets")
        is_own = run.provenance is UNKNOWN or run.provenance.dataset.sha256 == data.sha256
        # The name of a table's target says what its numbers stand for.
        is_named = _are_names(self._classes) or run.scaling.target is not None
        is_other_size = run.scaling.shape != data.layout.shape  # That is refused later, by name.
        if is_own or is_named or is_other_size or data.form.task != "classification":
            return Match()
        return self._best_of([None])

    def _of_weights(self, weights: Weights) -> Match:
        classes, names = self._classes, weights.classes
        if (task := self._data.form.task) == "segmentation":
            return Match("does not segment")
        if weights.num_outputs is None:
            return Match("has no single linear output layer")
        if names and (order := _positions(classes, names)):
            return Match(order=order)
        is_other = weights.num_outputs != len(classes) or task != "classification"
        if is_other or (names and _are_names(classes)):
            return Match("predicts other classes or targets")
        orders: list[Order | None] = [None]
        if self._data.sorted_classes and self._data.reading.class_order is None:
            # torchvision sorts names as text: 1, 10, 2.
            orders.append(_positions(classes, sorted(classes)))
        return self._best_of(orders)

    def _best_of(self, orders: list[Order | None]) -> Match:
        order, chance = max(orders, key=self.accuracy), 1 / len(self._classes)
        if (accuracy := self.accuracy(order)) >= chance + min(_CLEAR_GAIN, (1 - chance) / 2):
            return Match(order=order)
        return Match(f"gets only {accuracy:.0%} of these training rows right", order)

    @functools.cached_property
    def _outputs_and_labels(self) -> tuple[np.ndarray, np.ndarray]:
        init, data = self._init, self._data
        if isinstance(init, Members):
            spec, variables = init.spec, jax.device_get(init).member(0)
        else:
            with warnings.catch_warnings(action="ignore"):  # The job itself warns of any guess.
                scaling = inheritance.scaling_from(init, data, self._chosen)
            scaling = scaling.with_moments(*map(self._chosen.get, ("input_mean", "input_std")))
            task = Classification(numbered_classes(init.num_outputs or 0))
            spec = Spec(Deterministic(), init.architecture, task, scaling)
            variables = inheritance.imported(init, spec, spec.variable_shapes())
        inputs, labels = rows_of_each_class(data)
        if spec.architecture.traits.standardises_inputs:
            inputs = spec.scaling.accept(inputs, f"the train split of {data.name}")
        log.info("Trying the output layer of init on %d training rows.", len(labels))
        return run_once(spec.network, spec.scaling, variables, inputs), labels


def _are_names(classes: tuple[str, ...]) -> bool:
    """Whether classes have names. Any two data sets can share the numbers 0, 1, 2, ..."""
    return classes != numbered_classes(len(classes))


def _positions(classes: Sequence[str], names: Sequence[str]) -> Order | None:
    """Finds each class among `names`. Returns None unless each has exactly one place of its own."""
    for spelling in (str, _plain):
        spelt, wanted = list(map(spelling, names)), list(map(spelling, classes))
        if len(set(wanted)) == len(wanted) > 0 and all(spelt.count(each) == 1 for each in wanted):
            return tuple(map(spelt.index, wanted))
    return None


def _plain(name: str) -> str:
    """Evens out what a folder's name changes in a label: `Sea lion` is `sea_lion`."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())
