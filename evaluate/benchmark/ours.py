"""uqjax as an entrant. Speed depends on neither weights nor pixels, so both are random."""

import functools
from typing import Any

import jax
import numpy as np

import uqjax
from evaluate.benchmark.race import Runner, compiled_bytes
from uqjax.evaluation.cost import cost
from uqjax.machine import devices
from uqjax.machine.stacking import take
from uqjax.methods.base import Method
from uqjax.models.noise import Variables
from uqjax.options import values_of
from uqjax.training.job import Job
from uqjax.training.resolve import resolve
from uqjax.training.steps import Trainer, jit_for_platform

CIFAR, MNIST = (32, 32, 3), (28, 28, 1)
STEPS_PER_TURN = 5 if jax.default_backend() == "cpu" else 20


def random_images(count: int, shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)


def one_batch_job(
    method: Method, architecture: uqjax.Architecture, shape: tuple[int, ...], batch_size: int
) -> Job:
    """Returns a job whose data is one batch, so that any framework's losses can be compared."""
    labels = np.arange(batch_size) % 10
    # Brightness tells the label, so the loss falls, and a wrong gradient would show in it.
    images = (random_images(batch_size, shape).T // 2 + 14 * labels).T.astype(np.uint8)
    data = {"x_train": images, "y_train": labels, "classes": range(10)}
    training = {
        "batch_size": batch_size,
        "optimizer": "sgd",
        "schedule": "constant",
        "learning_rate": 0.003 if "resnet" in architecture.model else 0.001,
        "shift": 0,
        "flip": False,
        "validation_fraction": 0,
    }
    model = {name: value for name, value in values_of(architecture).items() if value is not None}
    return resolve({"method": type(method), "dataset": data} | values_of(method) | model | training)


def untrained(job: Job) -> uqjax.Ensemble:
    return uqjax.Ensemble.of(job.initial_ensemble(jax.random.key(0)))


def unstacked(ensemble: uqjax.Ensemble) -> list[Variables]:
    """A ResNet's variables on the host: the stem's, each block's branch's, and the output's."""
    variables = jax.device_get(ensemble).member(0)
    return [
        {kind: take(each.get("branch", each), copy) for kind, each in variables[layer.name].items()}
        for layer in ensemble.network.layers
        for copy in range(layer.count)
    ]


def forward_flops(ensemble: uqjax.Ensemble) -> tuple[int, int]:
    """Returns the FLOPs of the trunk and of one head, for one example."""
    costs = cost(ensemble, ensemble.calibration.sampling)
    return costs["trunk_flops"], costs["head_flops"]


def sampling(ensemble: uqjax.Ensemble, images: np.ndarray, **options: Any) -> Runner:
    """Calls `uqjax.sample` as a user does, with its checks of the inputs."""
    arguments = jax.device_put((ensemble, images))
    return Runner(
        lambda turn: np.asarray(uqjax.sample(*arguments, key=jax.random.key(turn), **options)),
        lambda: compiled_bytes(sampling_program(*arguments, **options)),
    )


def sampling_program(ensemble: uqjax.Ensemble, images: Any, **options: Any) -> jax.stages.Compiled:
    """Compiles `uqjax.sample` for all the images as one program, without running it."""
    sample = functools.partial(uqjax.sample, **options)
    jitted = jax.jit(sample, compiler_options=devices.compiler_options())
    return jitted.lower(ensemble, images, key=jax.random.key(0)).compile()


def training(job: Job, ensemble: uqjax.Ensemble, groups: list[list[int]]) -> Runner:
    """Trains each group of members at once, on a frozen trunk. Gives each one's last loss."""
    mesh = devices.data_mesh()
    trainer = Trainer.of(job, job.phases[-1], cached=False)
    trunk, data = devices.replicate((ensemble.trunk, tuple(job.data.train)), mesh)
    start = functools.partial(trainer.start, trunk, ensemble.heads)
    keys = jax.random.split(jax.random.key(0), len(groups[0]))
    rest = devices.replicate((trunk, data, keys, np.array([0, STEPS_PER_TURN])), mesh)
    learners = devices.replicate([start(np.array(group)) for group in groups], mesh)
    program = jit_for_platform(Trainer.run_steps, trainer).lower(learners[0], *rest).compile()

    def run(turn: int) -> np.ndarray:
        learners[:] = [program(each, *rest) for each in learners]
        return np.concatenate([each.epoch_loss for each in learners])

    return Runner(run, compiled_bytes(program))
