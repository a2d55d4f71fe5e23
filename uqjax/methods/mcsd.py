"""Monte Carlo stochastic depth (Wandzik, Vicente Garcia and Krüger)."""

import dataclasses
import numbers
from typing import Literal, Self

from uqjax.errors import InputError
from uqjax.methods.base import DropMethod
from uqjax.models.noise import BranchNoise, Variables
from uqjax.options import option


@dataclasses.dataclass(frozen=True, kw_only=True)
class MCSD(DropMethod):
    """Monte Carlo stochastic depth, for networks with residual blocks.

    Block l of L drops its branch with probability `drop_rate * l / L`, or with its own share of
    `drop_rate` from `block_rates`. A kept branch is divided by its keep probability, in training
    and sampling alike.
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
    block_rates: Literal["linear", "measured"] | tuple[float, ...] | None = option(
        None,
        "each block's share of the drop rate; measured spares the blocks that init needs most, "
        "and is the default if init is trained and no rate is given; from Python, also a list",
    )

    def adapt(self, shapes: Variables, num_blocks: int) -> Self:
        if isinstance(shares := self.block_rates, tuple):
            if len(shares) != num_blocks:
                raise InputError(f"block_rates needs {num_blocks} shares, one for each block.")
            if not all(isinstance(x, numbers.Real) and 0 <= float(x) <= 1 for x in shares):
                raise InputError(f"Each of block_rates must be from 0 to 1, unlike {shares}.")
            self = dataclasses.replace(self, block_rates=tuple(map(float, shares)))
        return DropMethod.adapt(self, shapes, num_blocks)

    def noise(self, rate: float, *, training: bool) -> BranchNoise:
        per_example = training and self.masks == "per_example"
        stratified = self.stratified and not training
        shares = self.block_rates if isinstance(self.block_rates, tuple) else None
        return BranchNoise(rate, per_example, self.scale_decay, stratified, shares)

    def default_rate(self, num_blocks: int) -> float:
        # Huang et al.'s 0.5 suits 54 blocks, but makes a shallow network underconfident.
        return min(max((num_blocks + 1) / 100, 0.1), 0.5)
