"""Puts a model and its inputs in place, to be sampled a batch at a time over all devices."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Mesh

from uqjax.core.members import Members
from uqjax.core.trunk_features import CachedFeatures, is_worth_caching
from uqjax.machine import devices
from uqjax.machine.side_by_side import default_batch_size
from uqjax.options import check_range


def checked_batch_size(ensemble: Members, count: int, batch_size: int | None) -> int:
    """Returns the given size, or the default for `count` inputs."""
    if batch_size is None:
        batch_size = default_batch_size(ensemble.scaling.work_shape, count)
    check_range("batch_size", batch_size, 1, whole=True)
    return batch_size


def placed(ensemble: Members, inputs: Any, views: int, mesh: Mesh) -> tuple[Members, Any, bool]:
    """Returns the weights on every device, the inputs, and whether those are cached features."""
    ensemble = devices.replicate(ensemble.weights, mesh)
    if are_features := is_worth_caching(ensemble.spec, len(inputs) * views):
        inputs = CachedFeatures(ensemble.spec, ensemble.trunk, inputs, views)
    return ensemble, inputs, are_features


def compiled(function: Callable[..., Any], mesh: Mesh, *, tree: bool) -> Any:
    """Jits a sampler of one batch, such that every device gets its whole result."""
    options = devices.compiler_options(tree=tree)
    return jax.jit(function, out_shardings=devices.everywhere(mesh), compiler_options=options)
