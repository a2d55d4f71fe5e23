"""What a file of built-in networks tells the rest of uqjax about them."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Literal, Protocol

import numpy as np

from uqjax.models.network import Network
from uqjax.models.noise import Variables

Shortcut = Literal["type_a", "projection"]


class Options(Protocol):
    """The fields of an `Architecture` that a family builds its network from."""

    @property
    def model(self) -> str: ...
    @property
    def shortcut(self) -> Shortcut | None: ...
    @property
    def width(self) -> int: ...
    @property
    def norm_epsilon(self) -> float | None: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family:
    """Networks that one function builds. `uqjax.models.architecture` has the table of them.

    Attributes:
        names: A regular expression for the values of `--model` that it builds.
        examples: The names to suggest to someone who has given an unknown one.
        build: Makes the hidden layers.
        kinds: The names of the kinds of input that it takes.
        min_side: The smallest image side for a model's name, or None if it flattens its input.
        optimizer: The default for classification.
        fine_tuning_factor: The default learning rate of fine-tuning, over that of training.
        has_layer_norm: Whether `norm_epsilon` applies.
        has_positions: Whether it has position embeddings, which tie it to one image size.
        default_shortcut: The shortcut for a model's name, or None if there is no such choice.
        import_weights: Maps PyTorch's tensors onto a network's variables, if that is possible.
            It also gets the file's name for messages, and the shapes to fill.
    """

    names: str
    examples: tuple[str, ...]
    build: Callable[[Options], Network]
    kinds: tuple[str, ...] = ("image",)
    min_side: Callable[[str], int] | None = None
    optimizer: Literal["sgd", "adam"] = "adam"
    fine_tuning_factor: float = 0.3
    has_layer_norm: bool = False
    has_positions: bool = False
    default_shortcut: Callable[[str], Shortcut] | None = None
    import_weights: (
        Callable[[Mapping[str, np.ndarray], str, Network, Variables], Variables] | None
    ) = None
