"""Stochastic BatchNorm (Atanov et al.)."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from uqjax.errors import InputError
from uqjax.methods.base import Method
from uqjax.methods.forward import Forward
from uqjax.models.noise import Noise, Variables
from uqjax.options import option

# Enough to know each standard deviation to about 3%.
_NUM_BATCHES = 500
# A dead channel has variance 0. BatchNorm's epsilon hides anything this small.
_MIN_VARIANCE = 1e-10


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

    It trains as usual, then fits normals to each channel's batch mean and log batch variance in
    augmented batches. A pass draws one mean and variance per channel. It needs no retraining, so
    with `init` it runs 0 epochs unless told otherwise.
    """

    name = "sbn"
    fine_tunes = False
    needs_batch_statistics = True

    stats_batch_size: int = option(
        32, "the size of the batches whose statistics are fitted; smaller is noisier", low=2
    )

    def adapt(self, shapes: Variables, num_blocks: int) -> Self:
        if not jax.tree.leaves(shapes.get("batch_stats")):
            raise InputError(
                "sbn draws BatchNorm statistics, and this model (or its head, given head_depth) "
                "has no BatchNorm. Use a ResNet for images or tabular for tables."
            )
        return self

    def sampling_noise(self) -> Noise:
        return BatchNormNoise()

    def after_training(
        self, variables: Variables, forward: Forward, data: tuple[Any, Any], key: Array
    ) -> Variables:
        # The weights are used to augmented images, and plain ones have other statistics.
        statistics = forward.batch_statistics(
            variables, data[0], key, self.stats_batch_size, _NUM_BATCHES, augment=True
        )
        return variables | _moments(statistics)


@jax.jit
def _moments(statistics: Variables) -> Variables:
    def in_logs(path: Any, value: Array) -> Array:
        return jnp.log(jnp.maximum(value, _MIN_VARIANCE)) if path[-1].key == "var" else value

    statistics = jax.tree.map_with_path(in_logs, statistics)
    return {
        "stats_loc": jax.tree.map(lambda x: x.mean(axis=0), statistics),
        "stats_scale": jax.tree.map(lambda x: x.std(axis=0), statistics),
    }
