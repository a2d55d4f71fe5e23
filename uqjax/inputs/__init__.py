"""The kinds of input. A new kind is one file that defines a `Kind`, and an entry in `KINDS`."""

import numpy as np
from numpy.typing import ArrayLike

from uqjax.errors import InputError
from uqjax.inputs.arrays import Arrays
from uqjax.inputs.image import Image
from uqjax.inputs.kind import Kind
from uqjax.inputs.layout import Layout
from uqjax.inputs.lazy import EncodedImages
from uqjax.inputs.numbers import read_numbers
from uqjax.inputs.scaling import Scaling
from uqjax.inputs.table import Table
from uqjax.inputs.text import Text

# Stored inputs are of the first kind that recognises them.
KINDS: dict[str, Kind] = {kind.name: kind for kind in (Arrays(), Text(), Image(), Table())}


def recognise(inputs: np.ndarray | EncodedImages, name: str) -> Kind:
    """Decides the kind of stored inputs. From then on, their `Layout` names it."""
    for kind in KINDS.values():
        if kind.recognises(inputs):
            return kind
    forms = " or ".join(f"{kind.form} for {kind.noun}" for kind in KINDS.values())
    raise InputError(f"{name} has shape {read_numbers(inputs, name).shape}. Use {forms}.")


def read_inputs(inputs: ArrayLike, name: str) -> np.ndarray:
    """Checks a stored array of inputs, and gives it the axes and the dtype of its kind."""
    array = np.asarray(inputs)
    return recognise(array, name).read(array, name)


def kind_of(layout: Layout) -> Kind:
    """Returns the kind that a layout names."""
    return KINDS[layout.kind]


def scaling_of(inputs: np.ndarray, layout: Layout | None = None) -> Scaling:
    """Fits the scaling of their kind to checked training inputs."""
    layout = layout or recognise(inputs, "the inputs").layout(inputs)
    return kind_of(layout).scaling.of(inputs, layout)
