"""Samples maps a few passes at a time, so that memory does not grow with the passes."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from uqjax.core.members import Members
from uqjax.core.sampling import Sampling, Scheme
from uqjax.machine.stacking import length
from uqjax.sampling.sample import run_passes
from uqjax.sampling.samplers import SamplerName, choose_chunk_size, choose_sampler, draw_passes
from uqjax.tasks.decisions import Decisions
from uqjax.tasks.segmentation import Means

_VALUES_AT_ONCE = 2**25


def sample_maps(
    ensemble: Members,
    sampling: Sampling,
    scaling: Decisions | None,
    batch: tuple[Any, Array],
    *,
    are_features: bool,
    sampler: SamplerName | None,
) -> tuple[Array, Means | None]:
    """Returns the samples `[N, S, P, C]` of some pixels, and with `scaling` the means of all.

    `batch` has the inputs, and the numbers `[N, P]` of each one's pixels.
    """
    (x, pixels), scheme, task = batch, sampling.scheme, ensemble.task
    x, count = x if are_features else ensemble.scaling.check(x, "inputs"), length(x)
    sampler = choose_sampler(ensemble, scheme.noise, sampler, count)
    how = are_features, False, sampler, choose_chunk_size(ensemble, sampler, count)
    size = _passes_at_once(scheme, count * math.prod(task.output_shape))
    draws = jax.tree.map(
        lambda a: a.reshape(-1, size, *a.shape[1:]), draw_passes(ensemble, sampling)
    )

    def of_some(draws: Any) -> tuple[Means | None, Array]:
        logits, _ = run_passes(ensemble, scheme, draws, x, *how)
        flat = logits.reshape(*logits.shape[:2], -1, task.num_outputs)
        picked = jnp.take_along_axis(flat, pixels[None, :, :, None], axis=2)
        return None if scaling is None else task.means(logits, scaling), picked  # type: ignore[attr-defined]

    def add(sums: Means | None, draws: Any) -> tuple[Means | None, Array]:
        means, picked = of_some(draws)
        return jax.tree.map(jnp.add, sums, means), picked

    shapes, _ = jax.eval_shape(lambda: of_some(jax.tree.map(lambda a: a[0], draws)))
    sums, picked = lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), draws)
    picked = picked.reshape(-1, *picked.shape[2:])
    picked = jnp.tile(picked, (scheme.num_samples // scheme.num_distinct, 1, 1, 1))
    return picked.swapaxes(0, 1), jax.tree.map(lambda total: total / length(draws), sums)


def _passes_at_once(scheme: Scheme, values: int) -> int:
    """Returns the most that fit, among the divisors of all passes that have every view."""
    passes, most = scheme.num_distinct // scheme.num_members, _VALUES_AT_ONCE // values
    sizes = range(scheme.views, max(most // scheme.num_members, scheme.views) + 1, scheme.views)
    return max(size for size in sizes if passes % size == 0)
