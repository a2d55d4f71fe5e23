"""`uqjax.sample`."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from uqjax.core.members import Members
from uqjax.core.sampling import Sampling, Scheme
from uqjax.data.examples import load_unlabelled
from uqjax.inputs.lazy import in_memory
from uqjax.inputs.numbers import centred
from uqjax.inputs.text import Text
from uqjax.machine.batches import padded_batches
from uqjax.machine.devices import compiler_options, examples_per_chunk
from uqjax.machine.side_by_side import batches_at_once, default_batch_size, run_batches
from uqjax.machine.stacking import length, map_chunks, swap_axes, take
from uqjax.machine.tracing import is_tracing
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


def sample(
    ensemble: Members,
    inputs: Any,
    *,
    key: Array,
    num_samples: int | None = None,
    sampling_rate: float | None = None,
    stratified: bool | None = None,
    sampler: SamplerName | None = None,
    batch_size: int | None = None,
    chunk_size: int | None = None,
    mirror: bool | None = None,
    views: int | None = None,
) -> Any:
    """Draws raw predictions, before any decision. It works under `jit`, `vmap` and `grad`.

    Sample s is one fixed network for every example: member s mod M, with noise that follows from
    `key` and s. So the result depends on neither the batch nor `sampler`, `batch_size` and
    `chunk_size`, and asking for more samples leaves the first ones as they were.

    Args:
        ensemble: From `fit` or `load`.
        inputs: Raw examples `[N, ...]` in the units of the training data, not normalised.
            Outside `jit`, also a DataFrame or whatever else `predict` takes.
        key: The PRNG key of the noise.
        num_samples: The total S, a multiple of M and at most 100,000. By default it is M without
            noise, one for each network of `batch_ensemble` and `swag`, and otherwise about 50.
        sampling_rate: A drop rate to use in place of the ensemble's own. 0 switches noise off.
        stratified: Whether MCSD spreads its masks evenly over the passes, and Laplace draws in
            opposite pairs. False draws each pass on its own. By default the ensemble's own setting.
        sampler: By default `tree` for stochastic depth, and otherwise `loop` on CPU and `vmap` on
            GPU and TPU. There, stochastic depth on a few examples takes `vmap` too.
        batch_size: The most examples to hold activations for. The default suits the device.
            On CPU and outside `jit`, each of up to 16 cores holds a batch of this size.
        chunk_size: The most samples that `tree` or `vmap` computes at once, but for `vmap` at
            least M. The default suits the device and the batch.
        mirror: True is the same as `views=2`.
        views: How many views of each image the samples of a member take in turn, up to 16: the
            image, its mirror image, and then small shifts of those two. S is then a multiple of
            `views` times M. It suits photographs, and not digits or text.

    Returns:
        Logits `[S, N, C]`, which for segmentation are `[S, N, height, width, C]`. For regression
        it is `Gaussian(mean, variance)`, each `[S, N, D]`.
    """
    sampling = Sampling.default(ensemble.spec, key).changed(
        ensemble.spec,
        num_samples=num_samples,
        sampling_rate=sampling_rate,
        stratified=stratified,
        mirror=mirror,
        views=views,
    )
    inputs = checked_inputs(ensemble, inputs)
    samples = sample_checked(
        ensemble, inputs, sampling, sampler=sampler, batch_size=batch_size, chunk_size=chunk_size
    )
    return ensemble.task.moved(samples, ensemble.scaling.target_offset)


def checked_inputs(ensemble: Members, inputs: Any) -> Any:
    """Returns inputs in any form as the array that the model takes."""
    first = inputs[0] if isinstance(inputs, list | tuple) and inputs else inputs
    needs_reading = hasattr(first, "columns") or hasattr(first, "getpixel")
    if not needs_reading and hasattr(first, "dtype") and first.dtype.kind in "OUT":
        needs_reading = Text().recognises(np.asarray(first))
    scaling = ensemble.scaling
    if scaling.is_batch(inputs):
        return scaling.check(inputs, "inputs")
    if needs_reading or isinstance(first, str | os.PathLike | Mapping):
        reading = ensemble.spec.reading_of_new_data({})
        part = load_unlabelled(inputs, scaling, reading, None, "all", "test")
        return scaling.trimmed(in_memory(part.inputs))
    inputs = inputs if isinstance(inputs, Array) else np.asarray(inputs)
    return centred(scaling.trimmed(scaling.check(inputs, "inputs")), scaling.offset)


def sample_checked(
    ensemble: Members,
    inputs: Any,
    sampling: Sampling,
    *,
    are_features: bool = False,
    with_features: bool = False,
    sampler: SamplerName | None = None,
    batch_size: int | None = None,
    chunk_size: int | None = None,
) -> Any:
    """Does what `sample` does, for inputs that have been checked or that the trunk has run on.

    With several views, features are `[N, views, ...]`. `with_features` also returns what the
    first member's output layer sees without noise, `[views, N, D]`, from the same run of the trunk.
    """
    ensemble, shape = ensemble.weights, ensemble.scaling.work_shape
    nested, total = is_tracing(), length(inputs)
    if batch_size is None:
        batch_size = examples_per_chunk(shape) if nested else default_batch_size(shape, total)
    check_range("batch_size", batch_size, 1, whole=True)
    examples = min(total, batch_size)
    sampler = choose_sampler(ensemble, sampling.scheme.noise, sampler, examples)
    if chunk_size is None:
        chunk_size = choose_chunk_size(ensemble, sampler, examples)
    check_range("chunk_size", chunk_size, 1, whole=True)
    function = functools.partial(
        _compiled(nested, sampler == "tree"),
        ensemble,
        sampling,
        are_features=are_features,
        with_features=with_features,
        sampler=sampler,
        batch_size=examples,
        chunk_size=chunk_size,
    )
    if nested or total <= batch_size or batches_at_once() == 1:
        return function(inputs)
    return _side_by_side(function, np.asarray(inputs), batch_size)


def _side_by_side(function: functools.partial[Any], inputs: np.ndarray, batch_size: int) -> Any:
    """Samples a batch on each core. The last is padded, so that there is one shape to compile."""
    total = len(inputs)
    rows = padded_batches(total, batch_size)
    batches = run_batches(function, (jax.device_put(inputs[some]) for some in rows))
    return jax.device_put(jax.tree.map(lambda *parts: np.hstack(parts)[:, :total], *batches))


@functools.cache
def _compiled(nested: bool, tree: bool) -> Callable[..., Any]:
    return jax.jit(
        _sample,
        static_argnames=("are_features", "with_features", "sampler", "batch_size", "chunk_size"),
        compiler_options=None if nested else compiler_options(tree=tree),
    )


def _sample(
    ensemble: Members,
    sampling: Sampling,
    inputs: Array,
    *,
    are_features: bool,
    with_features: bool,
    sampler: SamplerName,
    batch_size: int,
    chunk_size: int,
) -> Any:
    scheme, draws = sampling.scheme, draw_passes(ensemble, sampling)
    how = are_features, with_features, sampler, chunk_size

    def sample_batch(x: Array) -> Any:
        return swap_axes(run_passes(ensemble, scheme, draws, x, *how))

    outputs, features = swap_axes(map_chunks(sample_batch, inputs, batch_size))
    repeats = scheme.num_samples // scheme.num_distinct
    samples = ensemble.task.decode(jnp.tile(outputs, (repeats, *[1] * (outputs.ndim - 1))))
    return (samples, features) if with_features else samples


def run_passes(
    ensemble: Members,
    scheme: Scheme,
    draws: PassNoise,
    x: Array,
    are_features: bool,
    with_features: bool,
    sampler: SamplerName,
    chunk_size: int,
) -> tuple[Array, Array | None]:
    """Returns one batch's outputs `[S, N, ...]` under some `draws`, and any features."""
    noise, views = scheme.noise, scheme.views
    run = output_layer if noise.output_only else SAMPLERS[sampler]

    def sample_view(x: Array, draws: PassNoise) -> tuple[Array, Array | None]:
        if not are_features:
            x, _ = ensemble.trunk_network.apply(ensemble.trunk, ensemble.scaling(x))
        features = None
        if with_features:
            first = ensemble.first_features
            features = first.head_network.apply(take(first.heads, 0), x)[0]
        return run(ensemble, noise, x, draws, chunk_size), features

    if views == 1:
        outputs, features = sample_view(x, draws)
        return outputs.reshape(-1, *outputs.shape[2:]), take(features, None)
    if are_features:
        seen = swap_axes(x)
    else:
        seen = jnp.stack([ensemble.spec.kind.view(x, number) for number in range(views)])
    by_view = jax.tree.map(lambda a: jnp.stack([a[n::views] for n in range(views)]), draws)
    outputs, features = lax.map(lambda each: sample_view(*each), (seen, by_view))
    outputs = jnp.stack([ensemble.view_back(outputs[n], n) for n in range(views)], axis=1)
    return outputs.reshape(-1, *outputs.shape[3:]), features
