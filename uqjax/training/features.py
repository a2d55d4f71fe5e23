"""A frozen trunk's features, computed once for all heads and epochs."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from uqjax.data.lazy import Inputs
from uqjax.machine import devices, hosts
from uqjax.machine.batches import map_batches
from uqjax.models.noise import Variables
from uqjax.training.job import Job
from uqjax.training.plan import Plan

# Cached features may take this share of a device's memory.
_CACHE_SHARE = 0.25


def can_cache(job: Job) -> bool:
    plan, data = job.plan, job.data
    if not plan.trunk.stages or plan.recipe.shift or plan.recipe.flip:
        return False
    feature = plan.feature_shape()
    examples = sum(len(split.inputs) for split in (data.train, data.validation) if split)
    size = examples * feature.size * feature.dtype.itemsize
    return not hosts.largest(size > _CACHE_SHARE * devices.memory_bytes())


def encode(plan: Plan, trunk: Variables, inputs: Inputs, *, progress: bool) -> np.ndarray:
    function = functools.partial(_encoder(plan, devices.data_mesh()), trunk)
    size = devices.examples_per_chunk(plan.scaling.shape)
    return np.concatenate(list(map_batches(function, inputs, size, "trunk", progress=progress)))


@functools.lru_cache(maxsize=1)
def _encoder(plan: Plan, mesh: Mesh) -> Callable[[Variables, Array], Array]:
    return jax.jit(
        lambda trunk, x: plan.trunk.apply(trunk, plan.scaling(x))[0],
        out_shardings=devices.everywhere(mesh),
        compiler_options=devices.compiler_options(),
    )
