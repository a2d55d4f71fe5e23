"""`Family`, which describes a group of built-in networks, such as the ResNets."""

import dataclasses
from collections.abc import Callable
from typing import Literal, Protocol

from uqjax.models.model import Traits
from uqjax.models.network import Network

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
    def dtype(self) -> str: ...
    @property
    def norm_epsilon(self) -> float | None: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family(Traits):
    """Networks that one function builds. `uqjax.models.architecture` has the table of them.

    Attributes:
        names: A regular expression for the values of `--model` that it builds.
        examples: The names to suggest to someone who has given an unknown one.
        build: Makes the hidden layers.
        build_grid: Makes hidden layers that end in a grid of features, for inputs of a given
            height and width. It is None if the family cannot segment.
        stride: The pixels from one cell of that grid to the next, for a model's name.
        kinds: The names of the kinds of input that it takes.
        min_side: The smallest image side for a model's name, or None if it flattens its input.
        has_layer_norm: Whether `norm_epsilon` applies.
        default_shortcut: The shortcut for a model's name, or None if there is no such choice.
    """

    names: str
    examples: tuple[str, ...]
    build: Callable[[Options], Network]
    build_grid: Callable[[Options, tuple[int, ...]], Network] | None = None
    stride: Callable[[str], int] = lambda name: 1
    kinds: tuple[str, ...] = ("image",)
    min_side: Callable[[str], int] | None = None
    has_layer_norm: bool = False
    default_shortcut: Callable[[str], Shortcut] | None = None
