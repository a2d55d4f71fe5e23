"""Samples a model over a whole data set, a batch at a time."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from uqjax.core.members import Members
from uqjax.core.sampling import Sampling, Scheme
from uqjax.errors import InputError
from uqjax.evaluation.maps import map_samples
from uqjax.evaluation.placing import checked_batch_size, compiled, placed
from uqjax.machine import devices
from uqjax.machine.batches import map_batches
from uqjax.machine.stacking import length, swap_axes, take
from uqjax.models.noise import Noise
from uqjax.resources import within_memory
from uqjax.sampling.sample import sample_checked
from uqjax.sampling.samplers import SamplerName, drops_only_blocks

_MAX_BYTES = within_memory(16 * 2**30, share=0.4)


def sample_in_batches(
    ensemble: Members, inputs: Any, title: str, sampling: Sampling, **batching: Any
) -> Any:
    """Runs `sample` a batch at a time over all devices, and gathers the samples on the host."""
    count = sampling.scheme.num_samples
    # The batches and their joined copy are held at once.
    if (size := 4 * count * len(inputs) * ensemble.task.num_outputs) > _MAX_BYTES:
        raise InputError(
            f"{count:,} samples of {len(inputs):,} examples take {size / 2**30:.3g} GiB, and the "
            f"limit is {_MAX_BYTES / 2**30:.3g} GiB. Lower num_samples, or score fewer rows."
        )
    return joined(list(sample_batches(ensemble, inputs, title, sampling, **batching)))


def drawing_once(ensemble: Members, inputs: Any, **batching: Any) -> Callable[[str, Sampling], Any]:
    """Returns `sample_in_batches` for these inputs, with the result of each sampling cached."""
    drawn: dict[Any, Any] = {}

    def draw(title: str, sampling: Sampling) -> Any:
        if sampling.identity not in drawn:
            samples = sample_in_batches(ensemble, inputs, title, sampling, **batching)
            drawn[sampling.identity] = samples
            if not sampling.scheme.noise.is_random:
                # The first samples are each member's plain pass, so that is cached too.
                plain = sampling.replace(scheme=Scheme.of(ensemble.num_members, Noise()))
                drawn[plain.identity] = take(samples, slice(ensemble.num_members))
        return drawn[sampling.identity]

    return draw


def joined(batches: list[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *batches)


def sample_batches(
    ensemble: Members,
    inputs: Any,
    title: str,
    sampling: Sampling,
    *,
    sampler: SamplerName | None = None,
    batch_size: int | None = None,
    pad_to: int = 0,
) -> Iterator[Any]:
    """Yields the samples `[S, B, ...]` of each batch. For maps, only the kept pixels."""
    if ensemble.task.map_size:
        how: Any = {"sampler": sampler, "batch_size": batch_size, "pad_to": pad_to}
        yield from (finite(x) for x, _ in map_samples(ensemble, inputs, title, sampling, **how))
        return
    batch_size = checked_batch_size(ensemble, max(len(inputs), pad_to), batch_size)
    mesh, scheme = devices.data_mesh(), sampling.scheme
    ensemble, inputs, are_features = placed(ensemble, inputs, scheme.views, mesh)
    program = batch_sampler(mesh, are_features, drops_only_blocks(scheme.noise), sampler)
    function = functools.partial(program, ensemble, sampling)
    in_batches = map_batches if are_features else ensemble.scaling.in_batches
    for samples in in_batches(function, inputs, batch_size, title, pad_to):
        yield swap_axes(finite(samples))


def finite(samples: Any) -> Any:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(samples)):
        raise InputError(
            "The model predicts NaN or infinity. Check the scale of the inputs, "
            "or train again with a lower learning_rate."
        )
    return samples


@functools.cache
def batch_sampler(
    mesh: Mesh, are_features: bool = False, tree: bool = False, sampler: SamplerName | None = None
) -> Any:
    # Under jit, the inputs are not checked again batch by batch.
    def by_example(ensemble: Members, sampling: Sampling, x: Array) -> Any:
        x = x if are_features else ensemble.scaling.check(x, "inputs")
        how: Any = {"are_features": are_features, "sampler": sampler, "batch_size": length(x)}
        return swap_axes(sample_checked(ensemble, x, sampling, **how))

    return compiled(by_example, mesh, tree=tree)
