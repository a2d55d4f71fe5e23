"""Monte Carlo stochastic depth (Wandzik, Vicente Garcia and Krüger)."""

import dataclasses
import numbers
from typing import Any, Literal, Self

import numpy as np

from uqjax.errors import InputError
from uqjax.methods.base import DropMethod
from uqjax.methods.start import Start
from uqjax.models.noise import BranchNoise, Variables
from uqjax.options import option

_SHALLOW_RATE, _LEAST_RATE = 0.1, 0.02
_EPOCHS_FOR_FULL_RATE = 180
# By default, a pass is expected to lie this many nats from the full-depth prediction.
_EXPECTED_DAMAGE = 0.035
# A block that does nothing would otherwise take all of the rate, and leave no noise.
_LEAST_DAMAGE = 1e-3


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

    def measure(self, start: Start) -> dict[str, Any]:
        if self.block_rates not in (None, "linear") and not start.has_even_depths:
            raise InputError("block_rates is for the built-in models, so leave it out.")
        if not (self.block_rates == "measured" or self._measures_by_default(start)):
            return self._rate_for_length(start)
        if isinstance(earlier := getattr(start.resumed_method, "block_rates", None), tuple):
            return {"block_rates": earlier}
        shares, rate = rates_for(start.block_damage())
        in_trunk = (0.0,) * (start.num_blocks - len(shares))
        measured: dict[str, Any] = {"block_rates": in_trunk + shares}
        if start.settings.get("drop_rate") is None:
            measured["drop_rate"] = min(rate, self.default_rate(start.num_blocks))
        return measured

    def _rate_for_length(self, start: Start) -> dict[str, float]:
        """Lowers the default rate of a short run, which underfits and needs no regulariser."""
        usual = self.default_rate(start.num_blocks)
        # A low rate blunts `epistemic`, so it is only for deep networks from scratch.
        from_scratch = max(10 / (start.num_blocks + 1) ** 2, _LEAST_RATE)
        least = _SHALLOW_RATE if start.num_trained else from_scratch
        rate = round(max(usual * start.epochs / _EPOCHS_FOR_FULL_RATE, least), 2)
        is_default = start.settings.get("drop_rate") is None and self.block_rates in (
            None,
            "linear",
        )
        return {"drop_rate": rate} if is_default and rate < usual else {}

    def _measures_by_default(self, start: Start) -> bool:
        # A rate that was given stays a rate of the linear rule, and a subclass may have its own.
        rates = map(start.settings.get, ("block_rates", "drop_rate", "sampling_rate"))
        is_open = type(self) is MCSD and all(rate is None for rate in rates)
        is_new = start.resumed_method is None
        return (
            is_open and is_new and start.has_even_depths and start.num_trained == self.num_members
        )

    def noise(self, rate: float, *, training: bool) -> BranchNoise:
        per_example = training and self.masks == "per_example"
        stratified = self.stratified and not training
        shares = self.block_rates if isinstance(self.block_rates, tuple) else None
        return BranchNoise(rate, per_example, self.scale_decay, stratified, shares)

    def default_rate(self, num_blocks: int) -> float:
        # Huang et al.'s 0.5 suits 54 blocks, but makes a shallow network underconfident.
        return min(max((num_blocks + 1) / 100, _SHALLOW_RATE), 0.5)


def rates_for(damage: np.ndarray) -> tuple[tuple[float, ...], float]:
    """Returns each block's share of the drop rate, and a drop rate that does little damage.

    The shares fall with the square of the damage, and the least harmful block has 1.
    """
    if not np.isfinite(damage).all():
        raise InputError(
            "init predicts NaN or infinity without a block. Set block_rates to linear."
        )
    damage = np.maximum(damage, _LEAST_DAMAGE)
    shares = np.square(damage.min() / damage)
    rate = _EXPECTED_DAMAGE / (shares @ damage)
    return tuple(shares.round(3).tolist()), float(f"{rate:.2g}")
