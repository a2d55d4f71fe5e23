"""`uqjax.sample`."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from uqjax.core.members import Members
from uqjax.core.spec import Spec
from uqjax.errors import InputError
from uqjax.machine.batches import padded_batches
from uqjax.machine.devices import compiler_options, examples_per_chunk
from uqjax.machine.side_by_side import batches_at_once, default_batch_size, run_batches
from uqjax.machine.stacking import is_key, map_chunks
from uqjax.machine.tracing import is_tracing
from uqjax.models.noise import Noise
from uqjax.options import check_range
from uqjax.sampling.samplers import (
    SAMPLERS,
    PassNoise,
    SamplerName,
    choose_chunk_size,
    choose_sampler,
    draw_passes,
    output_layer,
)

DEFAULT_NUM_SAMPLES = 50
MAX_NUM_SAMPLES = 100_000


def sample(
    ensemble: Members,
    inputs: ArrayLike,
    *,
    key: Array,
    num_samples: int | None = None,
    sampling_rate: float | None = None,
    stratified: bool | None = None,
    sampler: SamplerName | None = None,
    batch_size: int | None = None,
    chunk_size: int | None = None,
    mirror: bool = False,
) -> Any:
    """Draws predictions with one jitted program. It works under `jit`, `vmap` and `grad`.

    Sample s is one fixed network for every example: member s mod M, with noise that follows from
    `key` and s. So the result depends on neither the batch nor `sampler`, `batch_size` and
    `chunk_size`, and asking for more samples leaves the first ones as they were.

    Args:
        ensemble: From `fit` or `load`.
        inputs: Raw examples `[N, ...]` in the units of the training data, not normalised.
        key: The PRNG key of the noise.
        num_samples: The total S, a multiple of M and at most 100,000. By default it is M without
            noise, one for each network of `batch_ensemble` and `swag`, and otherwise about 50.
        sampling_rate: A drop rate to use in place of the ensemble's own. 0 switches noise off.
        stratified: Whether MCSD spreads its masks evenly over the passes, or draws each pass
            independently. By default the ensemble's own setting.
        sampler: On CPU, by default `tree` for stochastic depth and otherwise `loop`. On GPU and
            TPU, by default `vmap`.
        batch_size: The most examples to hold activations for. The default suits the device.
            On CPU and outside `jit`, each of up to 16 cores holds a batch of this size.
        chunk_size: The most samples that `vmap` computes at once, but at least M. The default
            suits the device and the batch.
        mirror: Whether every second sample of each member sees the images mirrored left to
            right. S is then a multiple of 2 M. It suits photographs, and not digits or text.

    Returns:
        Logits `[S, N, C]`, or for regression `Gaussian(mean, variance)`, each `[S, N, D]`.
    """
    inputs = inputs if isinstance(inputs, Array) else np.asarray(inputs)
    check_mirror(ensemble.spec, mirror)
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
        mirror=mirror,
    )


def sample_checked(
    ensemble: Members,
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
    mirror: bool = False,
) -> Any:
    """Does what `sample` does, for inputs that have been checked or that the trunk has run on.

    With `mirror`, features are `[N, 2, ...]`: those of each image, and of its mirror image.
    """
    ensemble = with_noise(ensemble, sampling_rate, stratified)
    key, shape = as_key(key), ensemble.scaling.shape
    nested = is_tracing()
    if batch_size is None:
        batch_size = examples_per_chunk(shape) if nested else default_batch_size(shape, len(inputs))
    check_range("batch_size", batch_size, 1, whole=True)
    examples = min(len(inputs), batch_size)
    if chunk_size is None:
        chunk_size = choose_chunk_size(ensemble, examples)
    check_range("chunk_size", chunk_size, 1, whole=True)
    sampler = choose_sampler(ensemble, sampler, examples)
    function = functools.partial(
        _compiled(nested, sampler == "tree"),
        ensemble,
        key,
        are_features=are_features,
        num_samples=count_samples(ensemble.num_members, ensemble.noise, num_samples, mirror),
        mirror=bool(mirror),
        sampler=sampler,
        batch_size=examples,
        chunk_size=chunk_size,
    )
    if nested or len(inputs) <= batch_size or batches_at_once() == 1:
        return function(inputs)
    return _side_by_side(function, np.asarray(inputs), batch_size)


def _side_by_side(function: functools.partial[Any], inputs: np.ndarray, batch_size: int) -> Any:
    """Samples a batch on each core. The last is padded, so that there is one shape to compile."""
    total = len(inputs)
    rows = padded_batches(total, batch_size)
    batches = run_batches(function, (jax.device_put(inputs[some]) for some in rows))
    return jax.device_put(jax.tree.map(lambda *parts: np.hstack(parts)[:, :total], *batches))


def with_noise(
    ensemble: Members, sampling_rate: float | None, stratified: bool | None = None
) -> Members:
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


def check_mirror(spec: Spec, mirror: bool) -> None:
    """Refuses to mirror what is no image, and warns if the model has never seen a mirror image."""
    if not mirror:
        return
    if len(spec.scaling.shape) != 3:
        raise InputError(
            f"mirror is for images, and this model takes inputs of shape {spec.scaling.shape}. "
            "Leave it out."
        )
    training = spec.training
    if training.epochs and not (training.flip or training.augment or spec.provenance.init):
        warnings.warn(
            "This model was trained without flips, so mirror may make it worse. Leave it out for "
            "digits, text and whatever else changes its meaning in a mirror.",
            stacklevel=3,
        )


def count_samples(
    num_members: int, noise: Noise, num_samples: int | None, mirror: bool = False
) -> int:
    """Checks `num_samples`, or returns its default."""
    least = num_members * (2 if mirror else 1)
    if num_samples is None:
        return least * (noise.distinct_passes or max(1, round(DEFAULT_NUM_SAMPLES / least)))
    check_range("num_samples", num_samples, 1, MAX_NUM_SAMPLES + 1, whole=True)
    if num_samples % least:
        parts = f"{least} pairs of a member and a view" if mirror else f"{least} members"
        raise InputError(
            f"num_samples must be a multiple of the {parts}, so that each counts "
            f"equally. Use {-(-num_samples // least) * least}, not {num_samples}."
        )
    full = least * (noise.distinct_passes or 1)
    if num_samples > full and num_samples % full:
        raise InputError(
            f"This model has {full} different samples. So that each counts equally, use "
            f"num_samples={full}, fewer, or a multiple of that, and not {num_samples}."
        )
    return num_samples


def count_distinct(ensemble: Members, num_samples: int, mirror: bool) -> int:
    """Counts the samples that are computed. Any others repeat those."""
    if ensemble.noise.distinct_passes is None:
        return num_samples
    return min(num_samples, count_samples(ensemble.num_members, ensemble.noise, None, mirror))


@functools.cache
def _compiled(nested: bool, tree: bool) -> Callable[..., Any]:
    return jax.jit(
        _sample,
        static_argnames=(
            "are_features",
            "num_samples",
            "mirror",
            "sampler",
            "batch_size",
            "chunk_size",
        ),
        compiler_options=None if nested else compiler_options(tree=tree),
    )


def _sample(
    ensemble: Members,
    key: Array,
    inputs: Array,
    *,
    are_features: bool,
    num_samples: int,
    mirror: bool,
    sampler: SamplerName,
    batch_size: int,
    chunk_size: int,
) -> Any:
    distinct = count_distinct(ensemble, num_samples, mirror)
    draws = draw_passes(ensemble, key, distinct, 2 if mirror else 1)
    run_passes = output_layer if ensemble.noise.output_only else SAMPLERS[sampler]

    def sample_view(x: Array, draws: PassNoise) -> Array:
        if not are_features:
            x, _ = ensemble.trunk_network.apply(ensemble.trunk, ensemble.scaling(x))
        return run_passes(ensemble, x, draws, chunk_size)

    def sample_both_views(x: Array) -> Array:
        views = x.swapaxes(0, 1) if are_features else jnp.stack([x, x[:, :, ::-1]])
        by_view = jax.tree.map(lambda leaf: jnp.stack([leaf[0::2], leaf[1::2]]), draws)
        return lax.map(lambda each: sample_view(*each), (views, by_view)).swapaxes(0, 1)

    def sample_batch(x: Array) -> Array:
        outputs = sample_both_views(x) if mirror else sample_view(x, draws)
        return outputs.reshape(distinct, len(x), -1).swapaxes(0, 1)

    outputs = map_chunks(sample_batch, inputs, batch_size).swapaxes(0, 1)
    return ensemble.task.decode(jnp.tile(outputs, (num_samples // distinct, 1, 1)))
