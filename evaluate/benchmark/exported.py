"""An exported MCSD model in onnxruntime, against `uqjax.sample` under the same masks."""

import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np
from scipy.special import softmax

import uqjax
from evaluate.benchmark import ours
from evaluate.benchmark.race import Race, Runner
from evaluate.benchmark.sampling import PASSES, RATE


def race(model: str, batch_size: int) -> Race:
    method = uqjax.methods.MCSD(drop_rate=RATE)
    ensemble = ours.untrained(ours.one_batch_job(method, uqjax.Architecture(model), ours.CIFAR, 16))
    both = ensemble, ours.random_images(batch_size, ours.CIFAR)
    entrants = {"uqjax.sample": partial(_sampled, *both), "onnxruntime": partial(_exported, *both)}
    return Race(f"{PASSES} passes of {model}, batch {batch_size}", entrants, "float32", batch_size)


def _sampled(ensemble: uqjax.Ensemble, images: np.ndarray) -> Runner:
    key, arguments = ensemble.calibration.sampling.key, jax.device_put((ensemble, images))
    return Runner(lambda turn: softmax(uqjax.sample(*arguments, key=key), axis=-1).mean(axis=0))


def _exported(ensemble: uqjax.Ensemble, images: np.ndarray) -> Runner:
    from uqjax.exporting import onnx_file  # It needs the extra `onnx`.

    with tempfile.TemporaryDirectory() as folder:
        uqjax.export(ensemble, path := Path(folder, "model.onnx"))
        run = onnx_file.load(path.read_bytes())
    pixels = images.astype(np.float32)
    return Runner(lambda turn: run(pixels)[0])
