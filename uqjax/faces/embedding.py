"""`uqjax.embed`: sampled embeddings from any trained model."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax.data.examples import load_unlabelled
from uqjax.data.reading import Reading
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.batches import sample_batches
from uqjax.faces import scoring
from uqjax.faces.pairs import Pairs
from uqjax.models.architecture import Architecture, build
from uqjax.models.modules import Mode
from uqjax.models.network import Network, pooled
from uqjax.sampling.sample import as_key, count_samples
from uqjax.tasks import Classification

MAX_BYTES = 8 * 2**30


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
    """What the output layer would see, at length 1: `[T, N, D]`.

    `inputs` are those of `predict`, and the options those of `evaluate`. Sample t comes from
    member t mod M. Each member has a space of its own, so compare only samples of the same one.
    """
    if not isinstance(ensemble.architecture, Architecture):
        raise InputError("embed needs a built-in network, whose output layer it can drop.")
    inputs = load_unlabelled(inputs, ensemble.scaling, Reading(), None, "all", "test").inputs
    fields = {field.name: getattr(ensemble, field.name) for field in dataclasses.fields(ensemble)}
    batches = sample_batches(
        _Embedder(**fields).replace(task=Classification(())),
        inputs,
        "embedding",
        key=as_key(key),
        num_samples=num_samples,
        sampling_rate=sampling_rate,
        batch_size=batch_size,
        progress=progress,
    )
    embeddings, done = None, 0
    for batch in batches:
        if embeddings is None:
            embeddings = _room((len(batch), len(inputs), batch.shape[2]))
        embeddings[:, done : done + batch.shape[1]] = batch
        done += batch.shape[1]
    assert embeddings is not None, "there is at least one input"
    return embeddings


class Draws(NamedTuple):
    """Two independent draws `[M, P, N, D]` of each image, P passes for each of M members."""

    left: np.ndarray
    right: np.ndarray

    @classmethod
    def of(
        cls, ensemble: Ensemble, inputs: Any, num_samples: int | None, **options: Any
    ) -> "Draws":
        members, is_random = ensemble.num_members, ensemble.noise.is_random
        count = count_samples(members, is_random, num_samples)
        both = embed(ensemble, inputs, num_samples=2 * count if is_random else members, **options)
        both = both.reshape(1 + is_random, -1, members, *both.shape[1:]).swapaxes(1, 2)
        return cls(both[0], both[-1])

    def take(self, rows: np.ndarray) -> "Draws":
        return Draws(self.left[:, :, rows], self.right[:, :, rows])

    def against(self, other: "Draws") -> "Draws":
        """For pairs with their left image here and their right one in `other`."""
        return Draws(self.left, other.right)

    def scores(self, pairs: Pairs) -> np.ndarray:
        return np.mean([scoring.mean_scores(*sides, pairs) for sides in zip(*self, strict=True)], 0)

    def fractions(self, pairs: Pairs, threshold: float) -> np.ndarray:
        members = zip(*self, strict=True)
        return np.mean([scoring.accepted_fractions(*m, pairs, threshold) for m in members], 0)

    def all_scores(self, left: int, right: int) -> np.ndarray:
        """Every sampled score `[M, P, P]` of one pair."""
        return self.left[:, :, left] @ self.right[:, :, right].swapaxes(1, 2)


class _UnitLength(nn.Module):
    def __call__(self, x: Array, mode: Mode) -> Array:
        x = pooled(x.astype(jnp.float32))
        return x / jnp.maximum(jnp.linalg.norm(x, axis=-1, keepdims=True), 1e-12)


class _Embedder(Ensemble):
    """The same weights under another last layer, so that every sampler works as it is."""

    @property
    def network(self) -> Network:
        assert isinstance(self.architecture, Architecture)
        return build(self.architecture).ending_in(_UnitLength())


def _room(shape: tuple[int, ...]) -> np.ndarray:
    if (size := 4 * np.prod(shape, dtype=float)) > MAX_BYTES:
        raise InputError(
            f"The embeddings of {shape[1]:,} images would take {size / 2**30:.0f} GiB, and the "
            f"limit is {MAX_BYTES // 2**30} GiB. Lower num_samples, or use fewer people."
        )
    return np.empty(shape, np.float32)
