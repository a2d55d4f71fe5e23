"""`uqjax.embed`: sampled embeddings from any trained model."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from jax import Array

from uqjax.core.sampling import Sampling, Scheme
from uqjax.data.examples import load_unlabelled
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.batches import sample_batches
from uqjax.faces.scoring import PairEmbeddings
from uqjax.machine.progress import showing_progress
from uqjax.models.noise import Noise
from uqjax.resources import within_memory

MAX_BYTES = within_memory(8 * 2**30)


def embed(
    ensemble: Ensemble,
    inputs: Any,
    *,
    key: Array,
    num_samples: int | None = None,
    sampling_rate: float | None = None,
    batch_size: int | None = None,
    progress: bool = True,
) -> np.ndarray:
    """Samples embeddings `[T, N, D]`: what the output layer would see, scaled to length 1.

    `inputs` are those of `predict`, and each option is as in `evaluate`. Sample t comes from
    member t mod M. Each member has a space of its own, so compare only samples of the same one.
    Passes are independent, never stratified.
    """
    with showing_progress(progress):
        reading = ensemble.spec.reading_of_new_data({})
        inputs = load_unlabelled(inputs, ensemble.scaling, reading, None, "all", "test").inputs
        sampling = Sampling.default(ensemble.spec, key).changed(
            ensemble.spec,
            num_samples=num_samples,
            sampling_rate=sampling_rate,
            stratified=False,  # The two sides of a pair need independent draws.
        )
        bare = ensemble.weights.replace(_gives_features=True)
        batches = sample_batches(bare, inputs, "embedding", sampling, batch_size=batch_size)
        return _concatenated(map(_l2_normalised, batches), len(inputs))


def draw_twice(ensemble: Ensemble, inputs: Any, scheme: Scheme, **options: Any) -> PairEmbeddings:
    """Samples two independent sets of embeddings of each image, one for each side of a pair."""
    noise = Noise() if scheme.noise.output_only else scheme.noise
    scheme = Scheme.of(scheme.num_members, noise, num_samples=scheme.num_samples)
    if noise.distinct_passes is None:
        sides, members, count = 2, scheme.num_members, 2 * scheme.num_samples
    else:  # Like a member, each fixed network has a space of its own.
        sides, members, count = 1, scheme.num_distinct, scheme.num_distinct
    both = embed(ensemble, inputs, num_samples=count, **options)
    both = both.reshape(sides, -1, members, *both.shape[1:]).swapaxes(1, 2)
    return PairEmbeddings(both[0], both[-1])


def _l2_normalised(x: np.ndarray) -> np.ndarray:
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-12)


def _concatenated(batches: Iterator[np.ndarray], total: int) -> np.ndarray:
    first = next(batches)
    if (size := first[:, 0].nbytes * total) > MAX_BYTES:
        raise InputError(
            f"The embeddings of {total:,} images would take {size / 2**30:.0f} GiB, and the limit "
            f"is {MAX_BYTES / 2**30:.3g} GiB. Lower num_samples, or use fewer people."
        )
    embeddings, done = np.empty((len(first), total, first.shape[2]), np.float32), 0
    for batch in itertools.chain([first], batches):
        embeddings[:, done : done + batch.shape[1]] = batch
        done += batch.shape[1]
    return embeddings
