"""Stratified passes against PyTorch's 50 independent ones, at the same Monte Carlo error.

The error depends on the weights, so this takes a trained run. Few blocks have few masks, so the
mean over all of them is known exactly.
"""

import dataclasses
import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import softmax

import uqjax
from evaluate.benchmark import ours, pytorch
from evaluate.benchmark.race import TURNS, Race, Runner
from evaluate.benchmark.sampling import PASSES, RATE, block_gates
from uqjax.machine.stacking import map_chunks, take
from uqjax.runs.config import read_config
from uqjax.sampling import tree
from uqjax.training.run_data import dataset_of

_IMAGES, _TIMED_IMAGES, _KEYS, _BLOCKS = 128, 16, 1000, 9


def _at_rate(model: uqjax.Ensemble, stratified: bool) -> uqjax.Ensemble:
    settings: dict[str, Any] = {"sampling_rate": RATE, "stratified": stratified}
    method = dataclasses.replace(model.spec.method, **settings)
    spec = dataclasses.replace(model.spec, method=method)
    return uqjax.Ensemble.of(model.weights.replace(spec=spec))


def race(workdir: Path) -> Race:
    trained = uqjax.load(workdir)
    if trained.spec.architecture.model != "resnet20" or trained.trunk or trained.num_members > 1:
        raise SystemExit(f"{workdir} must be an mcsd run of a single resnet20.")
    stratified, independent = (_at_rate(trained, each) for each in (True, False))
    images = np.asarray(dataset_of(read_config(workdir)).require_test().inputs[:_IMAGES])
    probs, weights = _every_mask(stratified, images)
    exact = weights @ probs
    target = float((weights @ (probs - exact) ** 2).mean()) / PASSES

    kept = block_gates(stratified, _KEYS) != 0
    means = probs[kept @ 2 ** np.arange(_BLOCKS)[::-1]].cumsum(axis=1)
    errors = ((means / np.arange(1, PASSES + 1)[:, None] - exact) ** 2).mean(axis=(0, 2))
    passes = min(int(np.flatnonzero(errors > target)[-1]) + 2, PASSES)
    facts = {
        "stratified_passes": passes,
        "squared_error_stratified": float(errors[passes - 1]),
        "squared_error_independent": target,
        "error_ratio_at_50_passes": target / float(errors[-1]),
        "error_ratio_at_10_passes": target * PASSES / 10 / float(errors[9]),
    }
    images, gates = images[:_TIMED_IMAGES], block_gates(independent, TURNS + 1)
    theirs = partial(pytorch.sampling_loop, independent, images, gates)
    entrants = {
        f"uqjax, {passes} stratified": partial(
            ours.sampling, stratified, images, num_samples=passes
        ),
        f"PyTorch loop, {PASSES} independent": partial(theirs, compiled=False),
        f"PyTorch loop, compiled, {PASSES} independent": partial(theirs, compiled=True),
    }
    return Race(
        f"Sampling resnet20 at equal error, batch {len(images)}",
        {name: partial(_averaged, build) for name, build in entrants.items()},
        "float32",
        len(images),
        facts=facts,
        # The masks differ, so the means agree only to three times their Monte Carlo error.
        tolerance=3 * float(np.sqrt(2 * target / np.square(exact).mean())),
    )


def _every_mask(ensemble: uqjax.Ensemble, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The flattened probabilities under each mask, in binary order, and each mask's weight."""
    network, masks = ensemble.network, np.array(list(itertools.product([0, 1], repeat=_BLOCKS)))
    keep = 1 - RATE * np.arange(1, _BLOCKS + 1) / _BLOCKS
    columns = jnp.pad(masks / keep, ((0, 0), (1, 1)), constant_values=1)  # Stem and output.
    gates = {each.name: columns[:, each.start :][:, : each.count] for each in network.layers}

    def predict(x: Array) -> Array:
        logits = tree.walk(
            network, tree.Sizes(), take(ensemble.heads, 0), ensemble.scaling(x), gates
        )
        return jax.nn.softmax(logits).swapaxes(0, 1)

    probs = np.asarray(jax.jit(lambda x: map_chunks(predict, x, _TIMED_IMAGES))(images))
    return probs.swapaxes(0, 1).reshape(len(masks), -1), np.where(masks, keep, 1 - keep).prod(1)


def _averaged(build: Callable[[], Runner]) -> Runner:
    runner = build()
    return runner._replace(run=lambda turn: softmax(runner.run(turn), axis=-1).mean(axis=0))
