"""`uqjax.sample`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from uqjax.core.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.machine.devices import compiler_options, examples_per_chunk
from uqjax.machine.stacking import is_key, map_chunks
from uqjax.options import check_range
from uqjax.sampling.samplers import (
    SAMPLERS,
    SamplerName,
    choose_chunk_size,
    choose_sampler,
    draw_passes,
)

DEFAULT_NUM_SAMPLES = 50
MAX_NUM_SAMPLES = 100_000


def sample(
    ensemble: Ensemble,
    inputs: ArrayLike,
    *,
    key: Array,
    num_samples: int | None = None,
    sampling_rate: float | None = None,
    stratified: bool | None = None,
    sampler: SamplerName | None = None,
    batch_size: int | None = None,
    chunk_size: int | None = None,
) -> Any:
    """Draws predictions in one jitted program. It works under `jit`, `vmap` and `grad`.

    Sample s is one fixed network for every example: member s mod M, with noise that follows from
    `key` and s. So the result depends on neither the batch nor `sampler`, `batch_size` and
    `chunk_size`, and asking for more samples leaves the first ones as they were.

    Args:
        ensemble: From `fit` or `load`.
        inputs: Raw examples `[N, ...]` in the units of the training data, not normalised.
        key: The PRNG key of the noise.
        num_samples: The total S, a multiple of M and at most 100,000. By default it is M without
            noise, and about 50 with.
        sampling_rate: A drop rate to use in place of the ensemble's own. 0 switches noise off.
        stratified: Whether MCSD spreads its masks evenly over the passes, or draws each pass
            independently. By default the ensemble's own setting.
        sampler: On CPU, by default `tree` for stochastic depth and otherwise `loop`. On GPU and
            TPU, by default `vmap`.
        batch_size: The most examples to hold activations for. The default suits the device.
        chunk_size: The most samples that `vmap` computes at once, but at least M. The default
            suits the device and the batch.

    Returns:
        Logits `[S, N, C]`, or for regression `Gaussian(mean, variance)`, each `[S, N, D]`.
    """
    inputs = inputs if isinstance(inputs, Array) else np.asarray(inputs)
    return sample_checked(
        ensemble,
        ensemble.scaling.check(inputs, "inputs"),
        key=key,
        num_samples=num_samples,
        sampling_rate=sampling_rate,
        stratified=stratified,
        sampler=sampler,
        batch_size=batch_size,
        chunk_size=chunk_size,
    )


def sample_checked(
    ensemble: Ensemble,
    inputs: Any,
    *,
    key: Array,
    are_features: bool = False,
    num_samples: int | None = None,
    sampling_rate: float | None = None,
    stratified: bool | None = None,
    sampler: SamplerName | None = None,
    batch_size: int | None = None,
    chunk_size: int | None = None,
) -> Any:
    """Does what `sample` does, for inputs that have been checked or that the trunk has run on."""
    ensemble = with_noise(ensemble, sampling_rate, stratified)
    if batch_size is None:
        batch_size = examples_per_chunk(ensemble.scaling.shape)
    check_range("batch_size", batch_size, 1, whole=True)
    arguments, examples = (ensemble, inputs, as_key(key)), min(len(inputs), batch_size)
    if chunk_size is None:
        chunk_size = choose_chunk_size(ensemble, examples)
    check_range("chunk_size", chunk_size, 1, whole=True)
    # Under jit every operation is traced, even if all arguments are closed over.
    leaves = jax.tree.leaves((arguments, jnp.negative(0)))
    nested = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
    return _compiled(nested)(
        *arguments,
        are_features=are_features,
        num_samples=count_samples(ensemble.num_members, ensemble.noise.is_random, num_samples),
        sampler=choose_sampler(ensemble, sampler, examples),
        batch_size=batch_size,
        chunk_size=chunk_size,
    )


def with_noise(
    ensemble: Ensemble, sampling_rate: float | None, stratified: bool | None = None
) -> Ensemble:
    """Returns the same weights, with the settings that are not None in place of their own."""
    noise = ensemble.noise if sampling_rate is None else ensemble.noise.at_rate(sampling_rate)
    return ensemble.replace(noise=noise if stratified is None else noise.stratify(stratified))


def as_key(key: Array) -> Array:
    """Returns a typed key, also for an old-style `PRNGKey`."""
    if is_key(key):
        return key
    if getattr(key, "dtype", None) != np.uint32:
        raise InputError(f"key must be a PRNG key such as jax.random.key(0), not {key!r}.")
    return jax.random.wrap_key_data(key)


def count_samples(num_members: int, is_random: bool, num_samples: int | None) -> int:
    """Checks `num_samples`, or returns its default."""
    if num_samples is None:
        return num_members * (max(1, round(DEFAULT_NUM_SAMPLES / num_members)) if is_random else 1)
    check_range("num_samples", num_samples, 1, MAX_NUM_SAMPLES + 1, whole=True)
    if num_samples % num_members:
        raise InputError(
            f"num_samples must be a multiple of the {num_members} members, so that each counts "
            f"equally. Use {-(-num_samples // num_members) * num_members}, not {num_samples}."
        )
    return num_samples


@functools.cache
def _compiled(nested: bool) -> Callable[..., Any]:
    return jax.jit(
        _sample,
        static_argnames=("are_features", "num_samples", "sampler", "batch_size", "chunk_size"),
        compiler_options=None if nested else compiler_options(),
    )


def _sample(
    ensemble: Ensemble,
    inputs: Array,
    key: Array,
    *,
    are_features: bool,
    num_samples: int,
    sampler: SamplerName,
    batch_size: int,
    chunk_size: int,
) -> Any:
    distinct = num_samples if ensemble.noise.is_random else ensemble.num_members
    draws = draw_passes(ensemble, key, distinct)

    def sample_batch(x: Array) -> Array:
        if not are_features:
            x, _ = ensemble.trunk_network.apply(ensemble.trunk, ensemble.scaling(x))
        outputs = SAMPLERS[sampler](ensemble, x, draws, chunk_size)
        return outputs.reshape(distinct, len(x), -1).swapaxes(0, 1)

    outputs = map_chunks(sample_batch, inputs, batch_size).swapaxes(0, 1)
    return ensemble.task.decode(jnp.tile(outputs, (num_samples // distinct, 1, 1)))
