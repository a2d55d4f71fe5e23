"""How the time to trace and compile grows from ResNet-20 to ResNet-110."""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal

import jax

import uqjax
from evaluate.benchmark import ours
from evaluate.benchmark.race import Race, Runner


def race(work: Literal["sampling", "training"]) -> Race:
    entrants = {model: partial(_compiler, work, model) for model in ("resnet20", "resnet110")}
    return Race(f"Compiling {work}", entrants, "float32", 1, tolerance=math.inf, turns=5)


def _compiler(work: str, model: str) -> Runner:
    job = ours.one_batch_job(uqjax.methods.MCSD(), uqjax.Architecture(model), ours.CIFAR, 128)
    ensemble = ours.untrained(job)
    build: Callable[[], object] = partial(ours.training, job, ensemble, [[0]])
    if work == "sampling":
        build = partial(ours.sampling_program, ensemble, ours.random_images(16, ours.CIFAR))

    def run(turn: int) -> int:
        jax.clear_caches()
        build()
        return 1  # There is no output to compare.

    return Runner(run)
