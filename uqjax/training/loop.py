"""The training loop. It yields its states; the caller may save them, or stop."""

import dataclasses
import functools
import math
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from uqjax.core.ensemble import Ensemble
from uqjax.data.arrays import Split
from uqjax.errors import InputError
from uqjax.machine import devices, hosts
from uqjax.machine.progress import Progress
from uqjax.training import features
from uqjax.training.feeds import Feed, Resident, Streamed
from uqjax.training.job import Job
from uqjax.training.plan import Phase
from uqjax.training.steps import Learners, Trainer, is_finite

# The host waits for the device about this often, however many steps that is.
_SECONDS_PER_CALL = 2.0
_INIT, _TRAIN, _AFTER_TRAINING = range(3)


@dataclasses.dataclass(frozen=True)
class State:
    """All that is needed to go on, bit for bit.

    Attributes:
        step: The steps done, over all phases.
        ensemble: As the last finished phase left it.
        learners: The leaves of the running phase's `Learners`; none between phases.
        history: One record for each member's finished epoch.
    """

    step: int
    ensemble: Ensemble
    learners: tuple[Any, ...] = ()
    history: tuple[dict[str, Any], ...] = ()


def initial_state(job: Job, key: Array) -> State:
    return State(0, job.initial_ensemble(jax.random.fold_in(key, _INIT)))


def train(job: Job, key: Array, state: State, *, progress: bool) -> Iterator[State]:
    """Trains on from `state`, yielding every few seconds and at the end of each epoch."""
    if state.step == job.num_steps:
        return
    mesh, key = devices.data_mesh(), jax.random.fold_in(key, _TRAIN)
    state = dataclasses.replace(state, ensemble=devices.replicate(state.ensemble, mesh))
    feeds: list[Feed] = []
    cached = False
    with (
        Progress("training", job.num_steps, done=state.step, shown=progress) as bar,
        devices.if_out_of_memory(_memory_remedy(job)),
    ):
        for phase in job.plan.phases[state.step // job.steps_per_phase :]:
            caches = cached or (not phase.trains_trunk and features.can_cache(job))
            trainer = Trainer(job.plan, mesh, job.steps_per_epoch, phase.trains_trunk, caches)
            if not feeds or caches != cached:
                feeds, cached = _feeds(job, trainer, state.ensemble, progress), caches
            for state, loss in _train_phase(job, phase, trainer, feeds, key, state):  # noqa: B020
                bar.update(state.step, *_status(job, phase, state, loss))
                yield state


def finish(job: Job, key: Array, state: State) -> Ensemble:
    """The finished ensemble, from the last state."""
    key = jax.random.fold_in(key, _AFTER_TRAINING)
    ensemble = state.ensemble
    if jax.process_count() > 1:  # From here on, each host has its own copy.
        ensemble = jax.device_put(jax.device_get(ensemble))
    return job.plan.method.after_training(ensemble, job.data.train.inputs, key)


def _feeds(job: Job, trainer: Trainer, ensemble: Ensemble, progress: bool) -> list[Feed]:
    """Of the training split, and of any validation split."""
    splits = [split for split in (job.data.train, job.data.validation) if split]
    if trainer.cached:
        encode = functools.partial(features.encode, job.plan, ensemble.trunk, progress=progress)
        splits = [Split(encode(inputs), targets) for inputs, targets in splits]
    kind = Streamed if job.data.streams and not trainer.cached else Resident
    return [kind(split, trainer.mesh) for split in splits]


def _train_phase(
    job: Job, phase: Phase, trainer: Trainer, feeds: list[Feed], key: Array, state: State
) -> Iterator[tuple[State, float]]:
    """Yields each state with the mean loss of its epoch so far."""
    ensemble, members = state.ensemble, np.array(phase.members)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, members)
    learners = trainer.start(ensemble.trunk, ensemble.heads, members)
    if state.learners:
        learners = jax.tree.unflatten(jax.tree.structure(learners), state.learners)
    learners = devices.replicate(learners, trainer.mesh)

    step, stride = state.step % job.steps_per_phase, 1
    while step < job.steps_per_phase:
        epoch, offset = divmod(step, job.steps_per_epoch)
        count, began = min(stride, job.steps_per_epoch - offset), time.monotonic()
        steps = range(step, step + count)
        learners = feeds[0].advance(trainer, learners, ensemble.trunk, keys, steps)
        if not is_finite(learners):
            raise _diverged(job, epoch)
        fitting = int(count * _SECONDS_PER_CALL / max(time.monotonic() - began, 1e-4))
        stride = hosts.largest(min(max(1, fitting), job.steps_per_epoch))
        step += count

        losses, history = np.asarray(learners.epoch_loss) / (offset + count), state.history
        if step % job.steps_per_epoch == 0:
            history += _records(job, phase, trainer, feeds, learners, ensemble, epoch, losses)
        leaves = tuple(jax.tree.leaves(learners))
        if step == job.steps_per_phase:
            trunk, heads = trainer.finish(
                ensemble.trunk, ensemble.heads, members, learners.variables
            )
            ensemble, leaves = ensemble.replace(trunk=trunk, heads=heads), ()
        state = State(state.step + count, ensemble, leaves, history)
        yield state, float(losses.mean())


def _records(
    job: Job,
    phase: Phase,
    trainer: Trainer,
    feeds: list[Feed],
    learners: Learners,
    ensemble: Ensemble,
    epoch: int,
    losses: np.ndarray,
) -> tuple[dict[str, Any], ...]:
    figures = {"loss": losses}
    if len(feeds) > 1:
        scores = jax.device_get(feeds[1].validate(trainer, learners.variables, ensemble.trunk))
        figures |= {f"validation_{name}": values for name, values in scores.items()}
    rate = job.plan.recipe.learning_rates(job.steps_per_phase)(
        (epoch + 1) * job.steps_per_epoch - 1
    )
    return tuple(
        {"member": member, "epoch": epoch + 1, "learning_rate": float(rate)}
        # JSON has no NaN, which early running statistics can give on validation data.
        | {name: float(v[i]) if math.isfinite(v[i]) else None for name, v in figures.items()}
        for i, member in enumerate(phase.members)
    )


def _status(job: Job, phase: Phase, state: State, loss: float) -> Iterator[str]:
    if job.plan.method.num_members > 1:
        numbers = dict.fromkeys((phase.members[0] + 1, phase.members[-1] + 1))
        yield f"member {'-'.join(map(str, numbers))}/{job.plan.method.num_members}"
    epoch = (state.step - 1) % job.steps_per_phase // job.steps_per_epoch + 1
    yield f"epoch {epoch}/{job.plan.recipe.epochs}"
    yield f"loss {loss:.4f}"
    score, last = job.plan.task.error_score, state.history[-1] if state.history else {}
    if last.get("member") in phase.members and last.get(f"validation_{score}") is not None:
        yield f"val {score} {last[f'validation_{score}']:.4f}"


def _memory_remedy(job: Job) -> str:
    recipe = job.plan.recipe
    together = "set heads_together to false, " if recipe.heads_together else ""
    return (
        f"In a new workdir, {together}use a batch_size below {recipe.batch_size}, or set dtype to "
        "bfloat16. If it is the data that does not fit, set stream."
    )


def _diverged(job: Job, epoch: int) -> InputError:
    return InputError(
        f"The loss or the weights became NaN or infinite in epoch {epoch + 1}, and that state was "
        f"not kept. Use a learning_rate below {job.plan.recipe.learning_rate:g}, in a new workdir."
    )
