"""How examples reach the training step. Every way gives the same batches."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from uqjax.core.trunk_features import (
    CachedFeatures,
    compiled_trunk,
    feature_bytes,
    is_worth_caching,
)
from uqjax.data.arrays import Split
from uqjax.data.stream import stream_examples
from uqjax.inputs.augmentation import Augmentation
from uqjax.machine import devices, hosts
from uqjax.machine.batches import map_batches
from uqjax.machine.progress import showing_progress
from uqjax.machine.stacking import concatenate
from uqjax.models.activations import Activations
from uqjax.models.noise import Variables
from uqjax.training.job import Job
from uqjax.training.objective import Learners
from uqjax.training.steps import Trainer, jit_for_platform

# A frozen trunk's cached features may take this share of a device's memory.
_CACHE_SHARE = 0.25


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
        return trainer.scores(trainer.outputs(learned, trunk, self._data[0]), self._data[1])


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
            self._batches = stream_examples(self._split, rows[offset:, :, own])
        for index in steps:
            batch = (
                jax.make_array_from_process_local_data(sharding, a) for a in next(self._batches)
            )
            before, learners = learners, run_step(learners, trunk, tuple(batch), keys, index)
            before.epoch_loss.block_until_ready()  # This bounds the batches in flight.
        return learners

    def validate(self, trainer: Trainer, learned: Variables, trunk: Variables) -> dict[str, Array]:
        function = functools.partial(trainer.outputs, learned, trunk)
        with showing_progress(False):  # The training bar is showing.
            outputs = _over_all(function, trainer, self._split.inputs, "validating")
        return trainer.scores(outputs, self._split.targets)


Feed = Resident | Streamed


def make_feeds(job: Job, trainer: Trainer, trunk: Variables) -> list[Feed]:
    """Returns the feed of the training split, then that of any rows to validate each epoch on."""
    splits = [job.data.train]
    if validation := job.data.validation:
        stopping, _ = job.data.validation_rows(job.spec.stopping_share)
        splits.append(validation.take(stopping) if stopping.size else validation)
    if trainer.cached:
        splits = [Split(_features(trainer, trunk, x), targets) for x, targets in splits]
    kind = Streamed if job.data.streams and not trainer.cached else Resident
    return [kind(split, trainer.mesh) for split in splits]


def can_cache(job: Job) -> bool:
    """Whether a frozen trunk's features can be computed once, for all heads and epochs."""
    spec, training = job.spec, job.spec.training
    if not spec.trunk.stages or training.augmentation != Augmentation():
        return False
    examples = sum(len(split.inputs) for split in (job.data.train, job.data.validation) if split)
    size = examples * feature_bytes(spec)
    return not hosts.largest(size > _CACHE_SHARE * devices.memory_bytes())


def _over_all(function: Any, trainer: Trainer, inputs: Any, title: str) -> Activations:
    size = devices.examples_per_chunk(trainer.spec.scaling.shape)
    return concatenate(list(map_batches(function, inputs, size, title)))


def _features(trainer: Trainer, trunk: Variables, inputs: Any) -> Activations:
    spec = trainer.spec
    if is_worth_caching(spec, len(inputs)):
        unchanged = functools.partial(jax.jit(lambda x: x))
        return _over_all(unchanged, trainer, CachedFeatures(spec, trunk, inputs), "trunk")
    encode = functools.partial(compiled_trunk(spec.trunk, spec.scaling, trainer.mesh), trunk)
    return _over_all(encode, trainer, inputs, "trunk")
