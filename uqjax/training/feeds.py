"""How examples reach the training step. Every way gives the same batches."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from uqjax.core.trunk_features import (
    all_features,
    feature_bytes,
    has_one_size,
)
from uqjax.data.arrays import Split
from uqjax.data.stream import stream_examples
from uqjax.inputs.augmentation import Augmentation
from uqjax.inputs.lazy import in_memory, spread_rows
from uqjax.machine import devices, hosts
from uqjax.machine.progress import showing_progress
from uqjax.machine.stacking import concatenate
from uqjax.models.activations import Activations
from uqjax.models.noise import Variables
from uqjax.training.job import Job
from uqjax.training.objective import Learners
from uqjax.training.steps import Trainer, compiled_outputs, jit_for_platform

# A frozen trunk's cached features may take this share of a device's memory.
_CACHE_SHARE = 0.25
_MOST_OUTPUTS, _LEAST_MAPS = 2**24, 8


class Resident:
    """Holds a whole split on every device, and runs many steps in one call.

    Each example is one flat row. A TPU pads the last axes of an array to tiles, which would make
    small images about four times as large.
    """

    def __init__(self, split: Split, mesh: Mesh) -> None:
        rows = jax.tree.map(lambda x: x.reshape(len(x), -1), split.inputs)
        self._data = devices.replicate((rows, split.targets), mesh)

    def advance(
        self, trainer: Trainer, learners: Learners, trunk: Variables, keys: Array, steps: range
    ) -> Learners:
        span = np.array([steps.start, steps.stop])
        return jit_for_platform(Trainer.run_steps, trainer)(learners, trunk, self._data, keys, span)

    def validate(self, trainer: Trainer, learned: Variables, trunk: Variables) -> dict[str, Array]:
        outputs = compiled_outputs(trainer)(learned, trunk, self._data[0])
        return trainer.scores(outputs, self._data[1])


class Streamed:
    """Sends a batch at a time from the host. Each host reads only the rows of its own devices.

    The order follows from the keys and the step, so there is no position to store.
    """

    def __init__(self, split: Split, mesh: Mesh) -> None:
        self._split, self._mesh = split, mesh
        self._batches: Iterator[tuple[np.ndarray, ...]] | None = None

    def advance(
        self, trainer: Trainer, learners: Learners, trunk: Variables, keys: Array, steps: range
    ) -> Learners:
        """Runs `steps`, which must follow those of the call before, or begin an epoch."""
        sharding = devices.by_example(self._mesh, axis=1)
        run_step = jit_for_platform(Trainer.run_step, trainer)
        epoch, offset = divmod(steps.start, trainer.steps_per_epoch)
        if self._batches is None or offset == 0:
            rows = np.asarray(trainer.rows(keys, epoch, len(self._split.inputs))).swapaxes(0, 1)
            own = devices.own_rows(self._mesh, rows.shape[2])
            self._batches = self._read(trainer, rows, offset, own)
        for index in steps:
            batch = (
                jax.make_array_from_process_local_data(sharding, a) for a in next(self._batches)
            )
            loss_before = learners.epoch_loss.copy()  # The step overwrites the original.
            learners = run_step(learners, trunk, tuple(batch), keys, index)
            loss_before.block_until_ready()  # This bounds the batches in flight.
        return learners

    def validate(self, trainer: Trainer, learned: Variables, trunk: Variables) -> dict[str, Array]:
        function = functools.partial(compiled_outputs(trainer), learned, trunk)
        with showing_progress(False):  # The training bar is showing.
            outputs = _over_all(function, trainer, self._split.inputs, "validating")
        return trainer.scores(outputs, in_memory(self._split.targets))

    def _read(self, trainer: Trainer, rows: np.ndarray, offset: int, own: slice) -> Iterator[Any]:
        """Yields this host's part of an epoch's batches `[steps, members, batch]` from `offset`."""
        return stream_examples(self._split, rows[offset:, :, own])


class ByLength(Streamed):
    """Sends batches of texts that are about equally long, with no more padding than they need."""

    def _read(self, trainer: Trainer, rows: np.ndarray, offset: int, own: slice) -> Iterator[Any]:
        scaling: Any = trainer.spec.scaling
        inputs, targets = self._split
        lengths = scaling.padded(scaling.lengths(inputs))
        # Each member's rows are sorted by padded length. The batches then come in random order.
        by_member = rows.swapaxes(0, 1)
        flat = by_member.reshape(len(by_member), -1)
        flat = np.take_along_axis(flat, np.argsort(lengths[flat], kind="stable"), axis=1)
        batches = flat.reshape(by_member.shape).swapaxes(0, 1)[np.argsort(rows[:, 0, 0])]
        for some in batches[offset:]:
            yield inputs[some[:, own], : lengths[some].max()], targets[some[:, own]]


Feed = Resident | Streamed


def make_feeds(job: Job, trainer: Trainer, trunk: Variables) -> list[Feed]:
    """Returns the feed of the training split, then that of any rows to validate each epoch on."""
    splits = [job.data.train]
    if validation := job.data.validation:
        stopping, rows = job.data.validation_rows(job.spec.stopping_share)
        rows = stopping if stopping.size else rows
        if job.spec.task.map_size:  # All their outputs are held at once.
            most = max(_MOST_OUTPUTS // math.prod(job.spec.task.output_shape), _LEAST_MAPS)
            rows = rows[spread_rows(len(rows), most)]
        splits.append(validation if len(rows) == len(validation.targets) else validation.take(rows))
    kind: type[Feed] = Streamed if job.data.streams else Resident
    if trainer.cached:
        kind, splits = (
            Resident,
            [Split(all_features(job.spec, trunk, x), in_memory(y)) for x, y in splits],
        )
    elif job.spec.scaling.varies_in_length:
        kind = ByLength
    return [kind(split, trainer.mesh) for split in splits]


def can_cache(job: Job) -> bool:
    """Whether a frozen trunk's features can be computed once, for all heads and epochs."""
    spec, training = job.spec, job.spec.training
    if not has_one_size(spec) or training.augmentation != Augmentation():
        return False
    examples = sum(len(split.inputs) for split in (job.data.train, job.data.validation) if split)
    size = examples * feature_bytes(spec)
    return not hosts.largest(size > _CACHE_SHARE * devices.memory_bytes())


def _over_all(function: Any, trainer: Trainer, inputs: Any, title: str) -> Activations:
    scaling = trainer.spec.scaling
    size = devices.examples_per_chunk(scaling.work_shape)
    return concatenate(list(scaling.in_batches(function, inputs, size, title)))
