"""Monte Carlo stochastic depth (Wandzik, Vicente Garcia and Krüger)."""

import dataclasses
from typing import Literal

from uqjax.methods.base import DropMethod
from uqjax.models.noise import BranchNoise
from uqjax.options import option


@dataclasses.dataclass(frozen=True, kw_only=True)
class MCSD(DropMethod):
    """Monte Carlo stochastic depth, for networks with residual blocks.

    Block l of L drops its branch with probability `drop_rate * l / L`. A kept branch is divided by
    its keep probability, in training and sampling alike.
    """

    name = "mcsd"

    masks: Literal["per_example", "per_batch"] = option(
        "per_example", "how often training draws a layer-drop mask"
    )
    scale_decay: bool = option(
        False, "scale a branch's weight decay by its keep probability (the paper's Eq. 12)"
    )
    stratified: bool = option(
        True, "at prediction, spread the masks evenly over the passes; false draws each on its own"
    )

    def noise(self, rate: float, *, training: bool) -> BranchNoise:
        per_example = training and self.masks == "per_example"
        return BranchNoise(rate, per_example, self.scale_decay, self.stratified and not training)

    def default_rate(self, num_blocks: int) -> float:
        # Huang et al.'s 0.5 suits 54 blocks, but makes a shallow network underconfident.
        return min(max((num_blocks + 1) / 100, 0.1), 0.5)
