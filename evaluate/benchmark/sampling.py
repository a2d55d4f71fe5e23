"""50 passes of stochastic depth at rate 0.5, against PyTorch under the same masks."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import uqjax
from evaluate.benchmark import ours, pytorch
from evaluate.benchmark.race import TURNS, Race
from uqjax.models.modules import Mode

PASSES = 50


def race(model: str, dtype: str, batch_size: int, chunks: Sequence[tuple[int, int]]) -> Race:
    """The masked `vmap` enters once for each of `chunks`: the examples and passes at a time."""
    architecture = uqjax.Architecture(model, dtype=dtype)  # type: ignore[arg-type]
    job = ours.one_batch_job(uqjax.methods.MCSD(drop_rate=0.5), architecture, ours.CIFAR, 16)
    ensemble, images = ours.untrained(job), ours.random_images(batch_size, ours.CIFAR)
    sample = partial(ours.sampling, ensemble, images, num_samples=PASSES)
    theirs = ensemble, images, _gates(ensemble)
    entrants = {
        "uqjax tree": partial(sample, sampler="tree"),
        **{
            f"uqjax vmap, {examples} images x {passes} passes": partial(
                sample, sampler="vmap", batch_size=examples, chunk_size=passes
            )
            for examples, passes in chunks
        },
        "PyTorch loop": partial(pytorch.sampling_loop, *theirs, compiled=False),
        "PyTorch loop, compiled": partial(pytorch.sampling_loop, *theirs, compiled=True),
        "PyTorch one batch": partial(pytorch.sampling_batched, *theirs, compiled=False),
        "PyTorch one batch, compiled": partial(pytorch.sampling_batched, *theirs, compiled=True),
    }
    flops = PASSES * sum(ours.forward_flops(ensemble)) * batch_size
    return Race(f"Sampling {model}, batch {batch_size}", entrants, dtype, batch_size, flops)


def _gates(ensemble: uqjax.Ensemble) -> np.ndarray:
    """The gates `[turns, passes, blocks]` that `sample` draws."""
    network = ensemble.head_network

    def draw(turn: Array, index: Array) -> Array:
        key = jax.random.fold_in(jax.random.key(turn), index)
        gates = network.gates(Mode(noise=ensemble.noise, key=key), 1)
        return jnp.concatenate([gates[layer.name] for layer in network.layers if layer.is_residual])

    every = jax.jit(jax.vmap(jax.vmap(draw, (None, 0)), (0, None)))
    return np.asarray(every(np.arange(TURNS + 1), np.arange(PASSES)))
