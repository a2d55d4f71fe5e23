"""Compiles a job's programs from shapes alone, so the target devices need not be attached."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Sharding
from jax.stages import Compiled

from uqjax.core.members import Members
from uqjax.core.sampling import Sampling
from uqjax.data.arrays import Split
from uqjax.evaluation.batches import batch_sampler
from uqjax.machine import devices
from uqjax.machine.stacking import take
from uqjax.training.feeds import can_cache
from uqjax.training.job import Job, Phase
from uqjax.training.loop import after_training
from uqjax.training.steps import Trainer, jit_for_platform


def programs(job: Job, num_samples: int | None) -> dict[str, Callable[[], Compiled]]:
    """Returns functions that compile each kind of training phase, and the sampler."""
    kinds = {(phase.trains_trunk, len(phase.members)): phase for phase in job.phases}
    found = {_title(job, p): functools.partial(_training, job, p) for p in kinds.values()}
    return found | {"sampling": functools.partial(_sampling, job, num_samples)}


def _title(job: Job, phase: Phase) -> str:
    if phase.trains_trunk or not job.spec.trunk.stages:
        return "training" if len(phase.members) == 1 else f"training {len(phase.members)} members"
    return "training a head" if len(phase.members) == 1 else f"training {len(phase.members)} heads"


def _training(job: Job, phase: Phase) -> Compiled:
    spec, (inputs, targets), count = job.spec, job.data.train, len(phase.members)
    cached = not phase.trains_trunk and can_cache(job)
    trainer = Trainer.of(job, phase, cached=cached)
    ensemble, everywhere = Members.of_shapes(spec), devices.everywhere(trainer.mesh)
    learners = jax.eval_shape(trainer.start, ensemble.trunk, ensemble.heads, np.arange(count))
    keys = jax.eval_shape(lambda: jax.random.split(jax.random.key(0), count))
    learners, trunk, keys = _sharded_shapes(everywhere, (learners, ensemble.trunk, keys))
    split = Split(spec.output_shape(spec.trunk) if cached else inputs, targets)
    streams = job.data.streams and not cached
    flat = jax.ShapeDtypeStruct((1, math.prod(split.inputs.shape[1:])), split.inputs.dtype)
    data = _sharded_shapes(everywhere, _batch_shapes(Split(flat, targets), len(inputs)))
    if streams:
        data = _sharded_shapes(
            devices.by_example(trainer.mesh, 1),
            _batch_shapes(split, count, spec.training.batch_size),
        )
    position = _sharded_shapes(everywhere, np.zeros(() if streams else 2, np.int32))
    program = jit_for_platform(Trainer.run_step if streams else Trainer.run_steps, trainer)
    return program.lower(learners, trunk, data, keys, position).compile()


def _sampling(job: Job, num_samples: int | None) -> Compiled:
    mesh, key, two = devices.data_mesh(), jax.random.key(0), take(job.data.train, np.arange(2))
    ensemble = jax.eval_shape(lambda e: after_training(e, two, key), Members.of_shapes(job.spec))
    batch, _ = _batch_shapes(
        job.data.train, devices.examples_per_chunk(job.spec.scaling.work_shape)
    )
    sampling = Sampling.default(job.spec, key).changed(job.spec, num_samples=num_samples)
    shared, batch = (
        _sharded_shapes(devices.everywhere(mesh), (ensemble, sampling)),
        _sharded_shapes(devices.by_example(mesh), batch),
    )
    return batch_sampler(mesh).lower(*shared, batch).compile()


def _batch_shapes(split: Split, *counts: int) -> tuple[jax.ShapeDtypeStruct, ...]:
    return tuple(jax.ShapeDtypeStruct((*counts, *a.shape[1:]), a.dtype) for a in split)


def _sharded_shapes(sharding: Sharding, tree: Any) -> Any:
    return jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding), tree)
