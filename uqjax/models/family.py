"""What a file of built-in networks tells the rest of uqjax about them."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np

from uqjax.models.network import Network
from uqjax.models.noise import Variables

Shortcut = Literal["type_a", "projection"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family:
    """Networks that one function builds. `uqjax.models.architecture` has the table of them.

    Attributes:
        names: A regular expression for the values of `--model` that it builds.
        build: Makes the hidden layers, from the model's name, width and shortcut.
        min_side: The smallest image side that it takes, or None if it flattens any input.
        default_shortcut: The shortcut for a model's name, or None if there is no such choice.
        import_weights: Maps PyTorch's tensors onto a network's variables, if that is possible.
            It also gets the file's name for messages, and the shapes to fill.
    """

    names: str
    build: Callable[..., Network]
    min_side: int | None = None
    default_shortcut: Callable[[str], Shortcut] | None = None
    import_weights: (
        Callable[[Mapping[str, np.ndarray], str, Network, Variables], Variables] | None
    ) = None
