"""Stochastic depth for your own residual blocks, in `fit` or in a training loop of your own."""

from typing import TYPE_CHECKING, Any

import flax.linen as nn
from jax import Array

from uqjax.errors import InputError
from uqjax.models.noise import scaled_mask
from uqjax.models.own import Residual
from uqjax.options import check_range

if TYPE_CHECKING:
    from uqjax.layers._nnx import NNXStochasticDepth

__all__ = ["NNXStochasticDepth", "Residual", "StochasticDepth", "stochastic_depth"]

_STREAM = "stochastic_depth"


def stochastic_depth(branch: Array, rate: float, *, key: Array, per_example: bool = False) -> Array:
    """0 with probability `rate`, and otherwise `branch / (1 - rate)`. Add it to the shortcut.

    Block l of L usually has the rate `0.5 * l / L`. Train with `per_example`, which draws for
    each row of `branch`. Sample without it, so that a key is one network for all examples.

    >>> import jax
    >>> rows = stochastic_depth(jax.numpy.ones(100), 0.5, key=jax.random.key(0), per_example=True)
    >>> sorted(set(rows.tolist()))
    [0.0, 2.0]
    """
    if not isinstance(rate, Array):
        check_range("rate", rate, 0, 1)
    shape = (len(branch), *[1] * (branch.ndim - 1)) if per_example else ()
    return branch * scaled_mask(key, 1 - rate, shape).astype(branch.dtype)


class StochasticDepth(nn.Module):
    """`stochastic_depth` for Linen, with its key from `rngs={"stochastic_depth": key}`.

    With `train` it draws a mask for each example. Without, it draws one for the whole batch if
    it is given that stream, and otherwise keeps the branch, which is the full-depth pass.
    """

    rate: float

    def __call__(self, branch: Array, *, train: bool = False) -> Array:
        """The residual `branch` `[N, ...]`, dropped or rescaled, to add to the shortcut."""
        if self.has_rng(_STREAM):
            key = self.make_rng(_STREAM)
            return stochastic_depth(branch, self.rate, key=key, per_example=train)
        if train and not self.is_initializing():
            raise InputError(f'Training with stochastic depth needs rngs={{"{_STREAM}": key}}.')
        return branch


def __getattr__(name: str) -> Any:
    if name == "NNXStochasticDepth":
        from uqjax.layers._nnx import NNXStochasticDepth

        return NNXStochasticDepth
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
