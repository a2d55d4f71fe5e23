"""Where randomness can enter a network: a residual branch, an activation, or the variables."""

import dataclasses
import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from uqjax.errors import InputError
from uqjax.options import check_range

Variables = dict[str, Any]

_HOOKS = ("gate", "on_activation", "on_variables", "on_network")


@dataclasses.dataclass(frozen=True)
class Noise:
    """What is random in a network. This base class is no noise at all.

    A subclass is a frozen dataclass that overrides any of the four hooks. Every sampler obeys
    every hook that is overridden. If it has a field `rate`, then `sampling_rate` replaces that.

    Each call of a hook gets a key of its own. `depth` is the layer's place in the whole network:
    0 for the first layer and 1 for the last hidden one, so l / L for block l of a ResNet.
    """

    name_when_off: ClassVar[str] = "no noise"
    """What progress calls a pass with this noise switched off."""
    output_only: ClassVar[bool] = False
    """Whether, at prediction, the hooks act on the last layer alone. The others then run once."""
    rate_below: ClassVar[float] = 1
    """The limit below which `uqjax tune` searches the field `rate`."""

    def gate(self, key: Array, depth: Array, batch_size: int) -> Array:
        """Returns the factor on a block's residual branch: a scalar, or one for each example.

        At prediction `batch_size` is 1, because a sample is one network for all examples.
        """
        return jnp.ones(())

    def on_activation(self, key: Array, x: Array, depth: Array) -> Array:
        """Perturbs the activations `[N, ...]` after a BatchNorm or a hidden dense layer.

        To keep a sample independent of its batch, draw one value for all N examples.
        """
        return x

    def on_variables(self, key: Array, variables: Variables) -> Variables:
        """Perturbs the Flax variables of one layer or block, such as `{"params": ...}`."""
        return variables

    def on_network(self, index: Array, variables: Variables) -> Variables:
        """Returns one layer's variables in network number `index`, of a fixed set of networks.

        The noise needs a field `num_networks`. The passes of a prediction go through them in turn,
        and all layers of a pass get the same `index`. In training it is 0.

        If the noise also has a true field `antithetic`, the passes of one turn through the networks
        share their keys. With two networks, the second can then negate what the first has drawn.
        """
        return variables

    def at_progress(self, progress: Array) -> "Noise":
        """Returns the noise of one training step, given the share of the steps that are done."""
        return self

    def decay_factor(self, depth: Array) -> Array:
        """Returns the factor on the weight decay of a block's residual branch."""
        return jnp.ones_like(depth)

    @property
    def touches(self) -> frozenset[str]:
        """The names of the hooks that act. Fast paths are chosen by this, never by the class."""
        return frozenset(h for h in _HOOKS if getattr(type(self), h) is not getattr(Noise, h))

    @property
    def is_random(self) -> bool:
        """Whether two passes can give different outputs."""
        return bool(self.touches)

    @property
    def distinct_passes(self) -> int | None:
        """How many different passes there are, or None if there is no end to them."""
        if self.touches - {"on_network"}:
            return None
        return vars(self)["num_networks"] if self.touches else 1

    def at_rate(self, rate: float) -> Self:
        """Returns the same noise at another rate."""
        if "rate" not in vars(self):
            raise InputError(
                "A sampling rate is for noise with a rate, such as that of mcsd, mc_dropout, "
                "mc_dropconnect, laplace and sngp. This model has none. To try an option of its "
                "method, such as the posterior_scale of swag, give this run as init of a new one."
            )
        check_range("sampling_rate", rate, 0)
        return dataclasses.replace(self, rate=rate)  # type: ignore[call-arg]

    def stratify(self, stratified: bool) -> Self:
        """Returns the same noise, with its passes stratified or independent."""
        if stratified:
            raise InputError("Only mcsd and laplace have stratified passes. Leave out stratified.")
        return self


@dataclasses.dataclass(frozen=True)
class DropNoise(Noise):
    """Noise that zeroes things at random and scales up the rest to keep the mean.

    `per_example` is for training. At prediction a key stands for one fixed network.
    """

    rate: float
    per_example: bool = False

    @property
    def touches(self) -> frozenset[str]:
        # At rate 0 our own hooks do nothing, but a hook that a user has added may.
        added = (h for h in _HOOKS if not getattr(self, h).__module__.startswith("uqjax."))
        return super().touches if self.rate > 0 else frozenset(added)

    def at_rate(self, rate: float) -> Self:
        check_range("sampling_rate", rate, 0, 1)
        return super().at_rate(rate)


@dataclasses.dataclass(frozen=True)
class BranchNoise(DropNoise):
    """Stochastic depth: block l of L loses its branch with probability rate * l / L.

    With `shares`, one for each block, that probability is rate * shares[l - 1].
    """

    name_when_off = "full depth"

    scale_decay: bool = False
    stratified: bool = False  # Over the passes of `sample`; see `uqjax.sampling.masks`.
    shares: tuple[float, ...] | None = None

    def stratify(self, stratified: bool) -> Self:
        return dataclasses.replace(self, stratified=bool(stratified))

    def keep_prob(self, depth: Array) -> Array:
        if self.shares is None:
            return 1 - self.rate * depth
        block = jnp.round(depth * len(self.shares)).astype(jnp.int32) - 1
        return 1 - self.rate * jnp.array(self.shares, jnp.float32)[block]

    def gate(self, key: Array, depth: Array, batch_size: int) -> Array:
        return scaled_mask(key, self.keep_prob(depth), (batch_size,) if self.per_example else ())

    def decay_factor(self, depth: Array) -> Array:
        return self.keep_prob(depth) if self.scale_decay else jnp.ones_like(depth)


def scaled_mask(key: Array, keep_prob: Array | float, shape: tuple[int, ...]) -> Array:
    """Draws 1 / `keep_prob` with probability `keep_prob`, and otherwise 0."""
    # Drawn flat, because on CPU a 4-D draw takes seconds to compile.
    keep = jax.lax.optimization_barrier(jax.random.bernoulli(key, keep_prob, (math.prod(shape),)))
    return keep.reshape(shape).astype(jnp.float32) / keep_prob
