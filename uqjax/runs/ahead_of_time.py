"""Compiles a job's real programs for devices that need not be there."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Sharding
from jax.stages import Compiled

from uqjax.data.arrays import Split
from uqjax.evaluation.batches import batch_sampler
from uqjax.machine import devices
from uqjax.training import features
from uqjax.training.job import Job
from uqjax.training.plan import Phase
from uqjax.training.steps import Trainer


def programs(job: Job, num_samples: int | None) -> dict[str, Callable[[], Compiled]]:
    """How to compile each kind of training phase, and the sampler, for `devices.data_mesh()`."""
    kinds = {(p.trains_trunk, len(p.members)): p for p in job.plan.phases}
    found = {_title(job, p): functools.partial(_training, job, p) for p in kinds.values()}
    return found | {"sampling": functools.partial(_sampling, job, num_samples)}


def _title(job: Job, phase: Phase) -> str:
    if phase.trains_trunk or not job.plan.trunk.stages:
        return "training" if len(phase.members) == 1 else f"training {len(phase.members)} members"
    return "training a head" if len(phase.members) == 1 else f"training {len(phase.members)} heads"


def _training(job: Job, phase: Phase) -> Compiled:
    mesh, (inputs, targets) = devices.data_mesh(), job.data.train
    cached = not phase.trains_trunk and features.can_cache(job)
    trainer = Trainer(job.plan, mesh, job.steps_per_epoch, phase.trains_trunk, cached)
    ensemble, members = _ensemble(job), jax.ShapeDtypeStruct((len(phase.members),), jnp.int32)
    learners = jax.eval_shape(trainer.start, ensemble.trunk, ensemble.heads, members)
    keys = jax.eval_shape(lambda: jax.random.split(jax.random.key(0), len(phase.members)))
    everywhere = devices.everywhere(mesh)
    learners, trunk, keys = _on(everywhere, (learners, ensemble.trunk, keys))
    split = Split(job.plan.feature_shape() if cached else inputs, targets)
    if job.data.streams and not cached:
        batch = _rows(split, len(phase.members), job.plan.recipe.batch_size)
        data = _on(devices.by_example(mesh, axis=1), batch)
        method, position = trainer.advance_on, jax.ShapeDtypeStruct((), jnp.int32)
    else:
        data = _on(everywhere, _rows(split, len(inputs)))
        method, position = trainer.advance, jax.ShapeDtypeStruct((2,), jnp.int32)
    return method.lower(learners, trunk, data, keys, _on(everywhere, position)).compile()


def _sampling(job: Job, num_samples: int | None) -> Compiled:
    mesh, method = devices.data_mesh(), job.plan.method
    key, two = jax.random.key(0), np.zeros((2, *job.plan.scaling.shape), np.float32)
    ensemble = jax.eval_shape(lambda e: method.after_training(e, two, key), _ensemble(job))
    batch, _ = _rows(job.data.train, devices.examples_per_chunk(job.plan.scaling.shape))
    arguments = (
        *_on(devices.everywhere(mesh), (ensemble, key)),
        _on(devices.by_example(mesh), batch),
    )
    return batch_sampler(mesh, num_samples=num_samples).lower(*arguments).compile()


def _ensemble(job: Job) -> Any:
    members = [job.plan.variable_shapes()] * job.plan.method.num_members
    return jax.eval_shape(job.plan.assemble, members)


def _rows(split: Split, *counts: int) -> tuple[jax.ShapeDtypeStruct, ...]:
    return tuple(jax.ShapeDtypeStruct((*counts, *a.shape[1:]), a.dtype) for a in split)


def _on(sharding: Sharding, tree: Any) -> Any:
    return jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding), tree)
