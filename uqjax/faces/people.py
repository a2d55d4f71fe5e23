"""Face images with the names of their people, from which groups of people can be left out."""

import dataclasses
import logging
from collections.abc import Collection
from typing import Any, Self

import numpy as np

from uqjax.data import examples
from uqjax.data.labels import as_names, class_numbers, naturally
from uqjax.data.options import DataOptions
from uqjax.data.sources import DataLike, open_data
from uqjax.data.splits import first_split, read_split
from uqjax.data.targets import require_targets
from uqjax.errors import InputError
from uqjax.inputs.lazy import EncodedImages, Inputs
from uqjax.inputs.scaling import Scaling
from uqjax.storage.text import folded

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Faces:
    """Images at their own size, each with its name and its person's.

    `left_out` has the folded names of the people who were removed for overlapping.
    """

    source: str
    images: EncodedImages | np.ndarray
    names: np.ndarray
    labels: np.ndarray
    left_out: frozenset[str] = frozenset()

    @property
    def people(self) -> list[str]:
        return sorted(set(self.labels.tolist()), key=naturally)

    def take(self, rows: Any) -> Self:
        fields = {name: getattr(self, name)[rows] for name in ("images", "names", "labels")}
        return dataclasses.replace(self, **fields)

    def shows(self, people: Collection[str]) -> np.ndarray:
        """Marks the images that show one of these people."""
        wanted = set(map(folded, people))
        return np.isin(self.labels, [p for p in self.people if folded(p) in wanted])

    def without(self, people: Collection[str], why: str) -> Self:
        """Leaves out these people. In messages, `why` completes "people who ..."."""
        if (left_out := self.shows(people)).all():
            raise InputError(
                f"{self.source} has only people who {why}. Use other people, or train on some of "
                "them with --classes."
            )
        if names := set(map(folded, self.labels[left_out])):
            log.info("Leaving out the %d people of %s who %s.", len(names), self.source, why)
        return dataclasses.replace(self.take(~left_out), left_out=self.left_out | names)

    def inputs(self, scaling: Scaling) -> Inputs:
        return examples.for_model(self.images, scaling, self.source)


def open_faces(data: DataLike, classes: str | None, scaling: Scaling) -> Faces:
    stored = open_data(data, DataOptions(classes=classes), pair_is="all")
    part = read_split(stored, None, first_split(stored, "all", "test", "train") or "all")
    targets = require_targets(part, stored.name, "classification")
    if stored.classes is None:
        labels = np.array(as_names(targets))
    else:
        numbers = class_numbers(targets, stored.classes, stored.classes, stored.name, part.names)
        labels = np.array(stored.classes)[numbers]
    names = np.arange(len(labels)).astype(str) if part.names is None else part.names
    if not all(labels):
        raise InputError(
            f"{names[labels == ''][0]} in {stored.name} is in no person's folder. Move it."
        )
    images = examples.checked_at_depth(part, stored, scaling, stored.name)
    return Faces(stored.name, images, names, labels)
