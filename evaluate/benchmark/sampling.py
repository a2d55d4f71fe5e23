"""50 passes of stochastic depth at rate 0.5, against PyTorch under the same masks."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import uqjax
from evaluate.benchmark import ours, plain_flax
from evaluate.benchmark.race import TURNS, Race, has_pytorch
from uqjax.core.sampling import Sampling, Scheme
from uqjax.sampling.samplers import draw_passes

PASSES, RATE = 50, 0.5


def race(model: str, dtype: str, batch_size: int, chunks: Sequence[tuple[int, int]]) -> Race:
    """Races the samplers. Each of `chunks` adds a `vmap` of that many examples and passes."""
    architecture = uqjax.Architecture(model, dtype=dtype)  # type: ignore[arg-type]
    job = ours.one_batch_job(uqjax.methods.MCSD(drop_rate=RATE), architecture, ours.CIFAR, 16)
    ensemble, images = ours.untrained(job), ours.random_images(batch_size, ours.CIFAR)
    sample = partial(ours.sampling, ensemble, images, num_samples=PASSES)
    theirs = ensemble, images, block_gates(ensemble, TURNS + 1)
    entrants = {
        "uqjax tree": partial(sample, sampler="tree"),
        **{
            f"uqjax vmap, {examples} images x {passes} passes": partial(
                sample, sampler="vmap", batch_size=examples, chunk_size=passes
            )
            for examples, passes in chunks
        },
        "plain Flax, masked vmap": partial(plain_flax.sampling, *theirs, chunks[-1][1]),
    }
    if has_pytorch():
        from evaluate.benchmark import pytorch

        for name, way in ("loop", pytorch.sampling_loop), ("one batch", pytorch.sampling_batched):
            entrants[f"PyTorch {name}"] = partial(way, *theirs, compiled=False)
            entrants[f"PyTorch {name}, compiled"] = partial(way, *theirs, compiled=True)
    flops = PASSES * sum(ours.forward_flops(ensemble)) * batch_size
    return Race(f"Sampling {model}, batch {batch_size}", entrants, dtype, batch_size, flops)


def block_gates(ensemble: uqjax.Ensemble, turns: int) -> np.ndarray:
    """The gates `[turns, passes, blocks]` that `sample` draws."""
    network = ensemble.head_network
    scheme = Scheme.of(ensemble.num_members, ensemble.noise, num_samples=PASSES)

    def draw(turn: Array) -> Array:
        gates = draw_passes(ensemble, Sampling(jax.random.key(turn), scheme)).gates
        return jnp.hstack([gates[each.name][:, 0] for each in network.layers if each.is_residual])

    return np.asarray(jax.jit(jax.vmap(draw))(np.arange(turns)))
