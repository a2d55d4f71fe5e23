"""The one interface of a model, which built-in networks and a user's own modules both have."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Set
from typing import Any, Literal, Self

import flax.linen as nn
import numpy as np

from uqjax.inputs.layout import Layout
from uqjax.models.network import Network
from uqjax.models.noise import Variables


@dataclasses.dataclass(frozen=True, kw_only=True)
class Traits:
    """What a model can do, and the defaults that suit it.

    Attributes:
        optimizer: The default for classification.
        fine_tuning_factor: The default learning rate of fine-tuning, as a share of training's.
        fine_tuning_epochs: The default length of fine-tuning.
        trains_long_on_little: Whether a small data set gets more epochs by default.
        needs_code: Whether a run stores only its name, so that the user must give it again.
        standardises_inputs: Whether it gets its inputs standardised, and not as they are.
        embeds_cells: Whether it gets a table's rows as `Cells`.
        adds_output_layer: Whether uqjax adds the linear output layer, and so knows its input.
        has_even_depths: Whether block l of L has the depth l / L, so a depth identifies a block.
        has_positions: Whether it has position embeddings, which tie it to one input size.
        has_known_cost: Whether its FLOPs can be counted.
        takes_symbolic_batch: Whether its layers run on a batch of unknown size.
        import_weights: Maps PyTorch's tensors onto a network's variables, if that is possible.
            It also gets the file's name for messages, and the shapes to fill.
    """

    optimizer: Literal["sgd", "adam"] = "adam"
    fine_tuning_factor: float = 0.3
    fine_tuning_epochs: int = 10
    trains_long_on_little: bool = True
    needs_code: bool = False
    standardises_inputs: bool = True
    embeds_cells: bool = False
    adds_output_layer: bool = True
    has_even_depths: bool = True
    has_positions: bool = False
    has_known_cost: bool = True
    takes_symbolic_batch: bool = True
    import_weights: (
        Callable[[Mapping[str, np.ndarray], str, Network, Variables], Variables] | None
    ) = None


class Model(abc.ABC):
    """Describes a network. It is hashable, and holds no weights that train."""

    model: str  # Its name in summaries and results.

    @property
    @abc.abstractmethod
    def traits(self) -> Traits:
        """What it can do, and the defaults that suit it."""

    @property
    @abc.abstractmethod
    def settings(self) -> dict[str, Any]:
        """Its settings, under the names of their flags."""

    def as_request(self) -> dict[str, Any]:
        """Returns the settings that ask `resolve` for this model."""
        return self.settings

    def as_stored(self) -> dict[str, Any]:
        """Returns what `config.json` holds of it."""
        return self.settings

    @abc.abstractmethod
    def network(self, num_outputs: int, output_layer: nn.Module | None = None) -> Network:
        """Returns the whole network, which ends in a method's `output_layer` if it can."""

    def map_network(self, outputs: tuple[int, ...], seen_size: tuple[int, ...]) -> Network:
        """Returns the network that gives a map of shape `outputs`, for images of `seen_size`."""
        return self.network(outputs[-1])

    def enlarged_size(self, size: tuple[int, ...]) -> tuple[int, ...] | None:
        """Returns the size at which its pretrained weights see an image that is to be segmented."""
        return None

    @property
    def has_trunk(self) -> bool:
        """Whether it begins with a trained function, which stays frozen."""
        return False

    def trunk_variables(self) -> Variables:
        """Returns the weights of that function."""
        return {}

    def head_depth(self, asked: int | str | None, default: int | str | None) -> int | str | None:
        """Returns where to split, given the depth that is `asked` for and the method's default."""
        return asked

    def in_float32(self) -> Self:
        """Returns the same model with float32 activations."""
        return self

    @abc.abstractmethod
    def check_inputs(self, layout: Layout) -> None:
        """Refuses inputs that it is known not to take."""

    @abc.abstractmethod
    def check_hooks(self, method: str, hooks: Set[str], head: Network) -> None:
        """Refuses a method if any of the `hooks` that it or its noise has could not act."""

    @abc.abstractmethod
    def inherited_layers(self, shapes: Variables, *, new_output: bool) -> object:
        """Returns a value that is equal for two models if one can start from the other's weights.

        `shapes` are those of its variables. With `new_output`, the last layers do not count.
        """
