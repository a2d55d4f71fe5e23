"""Stochastic BatchNorm (Atanov et al.)."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array, lax

from uqjax.core.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.methods.base import Method
from uqjax.models.modules import BATCH_NORM_MOMENTUM, Mode
from uqjax.models.network import Network
from uqjax.models.noise import Noise, Variables
from uqjax.options import option

# Enough to know each standard deviation to about 3%.
_NUM_BATCHES = 500
# A dead channel has variance 0. BatchNorm's epsilon hides anything this small.
_MIN_VARIANCE = 1e-10


@dataclasses.dataclass(frozen=True)
class BatchNormNoise(Noise):
    """Draws `batch_stats` from normals in `stats_loc` and `stats_scale`; variances in logs."""

    @property
    def is_random(self) -> bool:
        return True

    def on_variables(self, key: Array, variables: Variables) -> Variables:
        if "batch_stats" not in variables:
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

    def resolve(self, head: Network, shapes: Variables) -> Self:
        if not any("batch_stats" in layer for layer in shapes.values()):
            raise InputError(
                "sbn draws BatchNorm statistics, and this model (or its head, given head_depth) "
                "has no BatchNorm. Use a ResNet for images or resmlp for tables."
            )
        return self

    def sampling_noise(self) -> Noise:
        return BatchNormNoise()

    def after_training(self, ensemble: Ensemble, inputs: np.ndarray, key: Array) -> Ensemble:
        rows = draw_batches(key, len(inputs), self.stats_batch_size)
        return ensemble.replace(heads=fit_statistics(ensemble, inputs[rows]))


def draw_batches(key: Array, num_examples: int, batch_size: int) -> np.ndarray:
    """The rows `[batches, batch_size]` of random batches, from as many epochs as it takes."""
    size = min(batch_size, num_examples)
    per_epoch = num_examples // size
    with jax.ensure_compile_time_eval():  # So that the shapes of the result can be traced.
        keys = jax.random.split(key, -(-_NUM_BATCHES // per_epoch))
        orders = jax.vmap(lambda key: jax.random.permutation(key, num_examples))(keys)
    return np.asarray(orders)[:, : per_epoch * size].reshape(-1, size)[:_NUM_BATCHES]


@jax.jit
def fit_statistics(ensemble: Ensemble, batches: Array) -> Variables:
    """The heads, with the moments of their BatchNorm statistics over `batches`."""

    def fit_head(head: Variables) -> Variables:
        stats = lax.map(lambda batch: _batch_statistics(ensemble, head, batch), batches)
        return head | {
            name: head[name]
            | {
                "stats_loc": jax.tree.map(lambda x: x.mean(axis=0), layer),
                "stats_scale": jax.tree.map(lambda x: x.std(axis=0), layer),
            }
            for name, layer in stats.items()
        }

    return lax.map(fit_head, ensemble.heads)


def _batch_statistics(ensemble: Ensemble, head: Variables, batch: Array) -> Variables:
    """Each BatchNorm's mean and log variance of one batch, by layer."""
    features, _ = ensemble.trunk_network.apply(ensemble.trunk, ensemble.scaling(batch))
    # From running statistics of 0, one update leaves (1 - momentum) times the batch's own.
    zeroed = {
        name: layer | {"batch_stats": jax.tree.map(jnp.zeros_like, layer["batch_stats"])}
        for name, layer in head.items()
        if "batch_stats" in layer
    }
    _, updated = ensemble.head_network.apply(head | zeroed, features, Mode(batch_stats=True))

    def recover(path: tuple[jax.tree_util.DictKey, ...], running: Array) -> Array:
        value = running / (1 - BATCH_NORM_MOMENTUM)
        return jnp.log(jnp.maximum(value, _MIN_VARIANCE)) if path[-1].key == "var" else value

    return jax.tree.map_with_path(recover, {name: updated[name]["batch_stats"] for name in zeroed})
