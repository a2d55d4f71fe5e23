"""DINOv2-small against PyTorch: its features, and stochastic depth under the same masks."""

from functools import partial
from typing import Any

import jax
import numpy as np

import uqjax
from evaluate.benchmark import ours
from evaluate.benchmark.race import Race, Runner, compiled_bytes, has_pytorch
from evaluate.benchmark.sampling import PASSES, block_gates
from uqjax.core.trunk_features import compiled_trunk
from uqjax.machine import devices
from uqjax.machine.side_by_side import run_batches

MODEL = "dinov2_small"
_TURNS = 5


def features(dtype: Any, side: int, count: int) -> Race:
    method = uqjax.methods.Deterministic(head_depth=0)
    ensemble, images = _untrained(method, dtype, side), ours.random_images(count, (side, side, 3))
    entrants = {"uqjax": partial(_features, ensemble, images)}
    if has_pytorch():
        from evaluate.benchmark import torch_vit

        theirs = partial(torch_vit.features, ensemble, images)
        for size in sorted({count // 8, count // 2, count} - {0}):
            entrants[f"PyTorch, batch {size}"] = partial(theirs, size, compiled=False)
        entrants[f"PyTorch, compiled, batch {count}"] = partial(theirs, count, compiled=True)
    flops = count * ours.forward_flops(ensemble)[0]
    return Race(f"Features of {count} images by {MODEL}", entrants, dtype, count, flops)


def sampling(dtype: Any, side: int, count: int) -> Race:
    """Samples at the rate that MCSD has by default on this network."""
    ensemble = _untrained(uqjax.methods.MCSD(), dtype, side)
    images = ours.random_images(count, (side, side, 3))
    sample = partial(ours.sampling, ensemble, images, num_samples=PASSES)
    entrants = {f"uqjax {name}": partial(sample, sampler=name) for name in ("tree", "vmap")}
    if has_pytorch():
        from evaluate.benchmark import torch_vit

        theirs = ensemble, images, block_gates(ensemble, _TURNS + 1)
        entrants["PyTorch loop"] = partial(torch_vit.sampling_loop, *theirs)
        entrants["PyTorch one batch"] = partial(torch_vit.sampling_batched, *theirs)
    flops = PASSES * count * sum(ours.forward_flops(ensemble))
    return Race(f"Sampling {MODEL}, batch {count}", entrants, dtype, count, flops, turns=_TURNS)


def _untrained(method: uqjax.methods.Method, dtype: Any, side: int) -> uqjax.Ensemble:
    architecture = uqjax.Architecture(MODEL, dtype=dtype)
    return ours.untrained(ours.one_batch_job(method, architecture, (side, side, 3), 16))


def _features(ensemble: uqjax.Ensemble, images: np.ndarray) -> Runner:
    """Runs the program that fills the cache of features, at its own batch size."""
    size = min(devices.examples_per_chunk(ensemble.scaling.shape), len(images))
    batches = jax.device_put([images[i : i + size] for i in range(0, len(images), size)])
    encode = compiled_trunk(ensemble.trunk_network, ensemble.scaling, devices.data_mesh())
    return Runner(
        lambda turn: np.concatenate(list(run_batches(partial(encode, ensemble.trunk), batches))),
        lambda: compiled_bytes(encode.lower(ensemble.trunk, batches[0]).compile()),
    )
