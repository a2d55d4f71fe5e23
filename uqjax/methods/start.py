"""What a method may measure on the weights that a job starts from."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Start:
    """The beginning of a job, for `Method.measure`. Only uqjax makes one.

    Args:
        settings: The settings that the user, a resumed run or `init` have chosen so far.
        resumed_method: The method of the run that is resumed. For a new run, it is None.
        num_trained: How many members start from a whole trained network of `init`. With
            `linear_probe` all do, because their new output layer is trained first.
        epochs: How long each member trains.
        num_blocks: The residual blocks of the whole network, L.
        has_even_depths: Whether block l has the depth l / L, as it has in built-in models.
        block_damage: Returns, for each block of the first trained member's head, the mean KL
            divergence in nats from its prediction to the one without that block. It uses up to
            512 validation examples, or training examples if there are none.
        feature_distance: Returns the root mean square difference, in one feature, between what the
            output layer sees of two training examples. It is None unless a new output layer
            starts on trained features.
    """

    settings: Mapping[str, Any]
    resumed_method: Any
    num_trained: int
    epochs: int
    num_blocks: int
    has_even_depths: bool
    block_damage: Callable[[], np.ndarray]
    feature_distance: Callable[[], float] | None
