"""The FLOPs of 50 passes in the default program of an accelerator, over those of `vmap`.

They are counted from the program's plan, with the rows that fill up its batches, on any device.
"""

import types
from typing import Any

import jax
import numpy as np

import uqjax
from evaluate.benchmark import ours
from evaluate.benchmark.sampling import RATE
from uqjax.evaluation.cost import cost
from uqjax.machine import devices
from uqjax.storage.formatting import table

_KEYS = 20


def measure(models: tuple[str, ...] = ("resnet20", "resnet110")) -> dict[str, dict[str, float]]:
    """Returns the mean ratio over several keys, for each model and platform."""
    return {model: _ratios(model) for model in models}


def _ratios(model: str) -> dict[str, float]:
    method, found = uqjax.methods.MCSD(drop_rate=RATE), {}
    job = ours.one_batch_job(method, uqjax.Architecture(model), ours.CIFAR, 16)
    ensemble = ours.untrained(job)
    samplings = [ensemble.calibration.sampling.replace(key=jax.random.key(n)) for n in range(_KEYS)]
    masked = cost(ensemble, samplings[0], "vmap")["prediction_flops"]
    for platform in ("gpu", "tpu"):
        with devices.standing_in([types.SimpleNamespace(platform=platform)], memory=0):
            flops = [cost(ensemble, each)["prediction_flops"] for each in samplings]
        found[platform] = float(np.mean(flops) / masked)
    return found


def as_text(found: dict[str, Any]) -> str:
    rows = [[model, f"{x['gpu']:.3f}", f"{x['tpu']:.3f}"] for model, x in found.items()]
    return f"FLOPs of 50 passes, over vmap's\n{table([['', 'GPU', 'TPU'], *rows])}"
