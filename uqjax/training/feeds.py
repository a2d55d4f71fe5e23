"""Two ways for examples to reach the training step. Both give the same batches."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from uqjax.data.arrays import Split
from uqjax.data.stream import stream_examples
from uqjax.machine import devices
from uqjax.machine.batches import map_batches
from uqjax.models.noise import Variables
from uqjax.training.steps import Learners, Trainer


class Resident:
    """The whole split on every device, with many steps to a call."""

    def __init__(self, split: Split, mesh: Mesh) -> None:
        self._data = devices.replicate(tuple(split), mesh)

    def advance(
        self, trainer: Trainer, learners: Learners, trunk: Variables, keys: Array, steps: range
    ) -> Learners:
        span = np.array([steps.start, steps.stop])
        return trainer.advance(learners, trunk, self._data, keys, span)

    def validate(self, trainer: Trainer, learned: Variables, trunk: Variables) -> dict[str, Array]:
        return trainer.scores(trainer.outputs(learned, trunk, self._data[0]), self._data[1])


class Streamed:
    """A batch at a time from the host. Each host reads only the rows of its own devices.

    The order follows from the keys and the step, so there is no position to store.
    """

    def __init__(self, split: Split, mesh: Mesh) -> None:
        self._split, self._mesh = split, mesh
        self._batches: Iterator[tuple[np.ndarray, ...]] | None = None

    def advance(
        self, trainer: Trainer, learners: Learners, trunk: Variables, keys: Array, steps: range
    ) -> Learners:
        """`steps` follow on those of the call before, or begin an epoch."""
        sharding = devices.by_example(self._mesh, axis=1)
        epoch, offset = divmod(steps.start, trainer.steps_per_epoch)
        if self._batches is None or offset == 0:
            rows = np.asarray(trainer.rows(keys, epoch, len(self._split.inputs))).swapaxes(0, 1)
            own = devices.own_rows(self._mesh, rows.shape[2])
            self._batches = stream_examples(self._split, rows[offset:, :, own])
        for index in steps:
            batch = [
                jax.make_array_from_process_local_data(sharding, a) for a in next(self._batches)
            ]
            # Waiting for the step before bounds the batches in flight.
            before, learners = (
                learners,
                trainer.advance_on(learners, trunk, tuple(batch), keys, index),
            )
            before.epoch_loss.block_until_ready()
        return learners

    def validate(self, trainer: Trainer, learned: Variables, trunk: Variables) -> dict[str, Array]:
        function: Any = functools.partial(trainer.outputs, learned, trunk)
        size = devices.examples_per_chunk(trainer.plan.scaling.shape)
        outputs = map_batches(function, self._split.inputs, size, "validating", progress=False)
        return trainer.scores(np.concatenate(list(outputs)), self._split.targets)


Feed = Resident | Streamed
