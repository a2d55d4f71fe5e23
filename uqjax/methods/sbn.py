"""Stochastic BatchNorm (Atanov et al.)."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array, lax

from uqjax.errors import InputError
from uqjax.methods.base import Method
from uqjax.models.noise import Noise, Variables
from uqjax.options import option

# Enough to know each standard deviation to about 3%.
_NUM_BATCHES, _BATCHES_AT_ONCE = 500, 10
# A dead channel has variance 0. BatchNorm's epsilon hides anything this small.
_MIN_VARIANCE = 1e-10
_HUGE = 2.0**60


@dataclasses.dataclass(frozen=True)
class BatchNormNoise(Noise):
    """Draws `batch_stats` from normals in `stats_loc` and `stats_scale`; variances in logs."""

    def on_variables(self, key: Array, variables: Variables) -> Variables:
        if not variables.get("batch_stats"):
            return variables
        locs, scales = flatten_dict(variables["stats_loc"]), flatten_dict(variables["stats_scale"])
        drawn = {}
        for i, path in enumerate(sorted(locs)):
            normal = jax.random.normal(jax.random.fold_in(key, i), locs[path].shape, jnp.float32)
            value = locs[path] + scales[path] * normal
            drawn[path] = jnp.exp(value) if path[-1] == "var" else value
        return variables | {"batch_stats": unflatten_dict(drawn)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class SBN(Method):
    """Stochastic BatchNorm, for networks with BatchNorm.

    It trains as usual, then fits normals to each channel's batch mean and log batch variance. A
    pass draws one mean and variance per channel. It needs no retraining, so with `init` it runs 0
    epochs unless told otherwise.
    """

    name = "sbn"
    fine_tunes = False

    stats_batch_size: int = option(
        32, "the size of the batches whose statistics are fitted; smaller is noisier", low=2
    )

    def adapt(self, shapes: Variables, num_blocks: int) -> Self:
        if not jax.tree.leaves(shapes.get("batch_stats")):
            raise InputError(
                "sbn draws BatchNorm statistics, and this model (or its head, given head_depth) "
                "has no BatchNorm. Use a ResNet for images or resmlp for tables."
            )
        return self

    def sampling_noise(self) -> Noise:
        return BatchNormNoise()

    def after_training(
        self, variables: Variables, forward: Callable[..., Any], data: tuple[Any, Any], key: Array
    ) -> Variables:
        inputs, _ = data
        rows = draw_batches(key, len(inputs), self.stats_batch_size)
        # A few batches at a time, because a streamed set does not fit in memory.
        pieces = np.split(rows, len(rows) // _BATCHES_AT_ONCE)
        statistics = [_batch_statistics(variables, forward, inputs[piece]) for piece in pieces]
        return variables | _moments(statistics)


def draw_batches(key: Array, num_examples: int, batch_size: int) -> np.ndarray:
    """Draws the rows `[batches, batch_size]` of random batches, from as many epochs as it takes."""
    size = min(batch_size, num_examples)
    per_epoch = num_examples // size
    with jax.ensure_compile_time_eval():  # So that the shapes of the result can be traced.
        keys = jax.random.split(key, -(-_NUM_BATCHES // per_epoch))
        orders = jax.vmap(lambda key: jax.random.permutation(key, num_examples))(keys)
    return np.asarray(orders)[:, : per_epoch * size].reshape(-1, size)[:_NUM_BATCHES]


@jax.jit
def _batch_statistics(
    variables: Variables, forward: Callable[..., Any], batches: Array
) -> Variables:
    """Computes each BatchNorm's mean and log variance of each of `batches`."""

    def updated_from(start: float, batch: Array) -> Variables:
        running = jax.tree.map(lambda x: jnp.full_like(x, start), variables["batch_stats"])
        return forward(variables | {"batch_stats": running}, batch, train=True)[1]["batch_stats"]

    # An update gives momentum * start + (1 - momentum) * the batch's own statistic. A huge start
    # therefore reveals each layer's momentum, and a start of 0 reveals the statistic.
    momenta = jax.tree.map(lambda x: x / _HUGE, updated_from(_HUGE, batches[0]))

    def own_statistic(path: Any, running: Array, momentum: Array) -> Array:
        value = running / (1 - momentum)
        return jnp.log(jnp.maximum(value, _MIN_VARIANCE)) if path[-1].key == "var" else value

    updated = lax.map(lambda batch: updated_from(0.0, batch), batches)
    return jax.tree.map_with_path(own_statistic, updated, momenta)


@jax.jit
def _moments(pieces: list[Variables]) -> Variables:
    statistics = jax.tree.map(lambda *parts: jnp.concatenate(parts), *pieces)
    return {
        "stats_loc": jax.tree.map(lambda x: x.mean(axis=0), statistics),
        "stats_scale": jax.tree.map(lambda x: x.std(axis=0), statistics),
    }
