"""The training loop. It yields its states, and the caller may save them or stop."""

import dataclasses
import inspect
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from uqjax.core.members import Members
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.machine import devices, hosts
from uqjax.machine.progress import Progress
from uqjax.machine.stacking import is_key, take
from uqjax.methods.forward import Forward, SplitModel
from uqjax.models.noise import Variables
from uqjax.training.feeds import Feed, can_cache, make_feeds
from uqjax.training.job import Job, Phase
from uqjax.training.objective import Learners
from uqjax.training.probe import probe_job
from uqjax.training.steps import Trainer

Row = dict[str, Any]

# The host waits for the device about this often, however many steps that is.
_SECONDS_PER_CALL = 2.0
_INIT, _TRAIN, _AFTER_TRAINING = range(3)


@dataclasses.dataclass(frozen=True)
class State:
    """All that is needed to go on, bit for bit.

    Attributes:
        step: The steps done, over all phases.
        ensemble: The ensemble as the last finished phase left it.
        learners: The leaves of the running phase's `Learners`. There are none between phases.
            The next steps overwrite them, so copy them to the host to keep them.
        history: One row for each member's finished epoch.
    """

    step: int
    ensemble: Members
    learners: tuple[Any, ...] = ()
    history: tuple[Row, ...] = ()


def initial_state(job: Job) -> State:
    if job.spec.training.linear_probe:
        inherited = [probed(job, member) for member in job.inherited]
        body = job.body if inherited else probed(job, job.body)
        job = dataclasses.replace(job, inherited=inherited, body=body)
    return State(0, job.initial_ensemble(jax.random.fold_in(job.key, _INIT)))


def probed(job: Job, start: Variables) -> Variables:
    """Returns the trained layers `start`, with a new output layer that was trained on them."""
    state = _last_state(probe_job(job, start), "output layer")
    return start | jax.device_get(take(state.ensemble.heads, 0))


def train(job: Job, state: State, title: str = "training") -> Iterator[State]:
    """Trains on from `state`, yielding every few seconds and at the end of each epoch."""
    if state.step == job.num_steps:
        return
    state = dataclasses.replace(
        state, ensemble=devices.replicate(state.ensemble, devices.data_mesh())
    )
    training, cached = job.spec.training, False
    feeds: list[Feed] = []
    remedy = (
        f"In a new workdir, {'set heads_together to false, ' if training.heads_together else ''}"
        f"use a batch_size below {training.batch_size}, or set dtype to bfloat16. If it is the "
        "data that does not fit, set stream."
    )
    with (
        Progress(title, job.num_steps, done=state.step) as bar,
        devices.if_out_of_memory(remedy),
    ):
        for phase, steps in _phases_left(job, state.step):
            caches = cached or (not phase.trains_trunk and can_cache(job))
            trainer = Trainer.of(job, phase, cached=caches)
            if not feeds or caches != cached:
                feeds, cached = make_feeds(job, trainer, state.ensemble.trunk), caches
            for state, epoch, loss in _train_phase(job, phase, steps, trainer, feeds, state):  # noqa: B020
                bar.update(state.step, *_status(job, phase, state, epoch, loss))
                yield state


def train_to_end(job: Job) -> Members:
    """Trains a job in memory."""
    return finish(job, _last_state(job, "training"))


def _last_state(job: Job, title: str) -> State:
    last = initial_state(job)
    for state in train(job, last, title):
        last = state
    return last


def finish(job: Job, state: State) -> Members:
    """Returns the finished members, from the last state."""
    ensemble = state.ensemble.replace(spec=job.spec.with_provenance(history=state.history))
    if jax.process_count() > 1:  # From here on, each host has its own copy.
        ensemble = jax.device_put(jax.device_get(ensemble))
    key = jax.random.fold_in(job.key, _AFTER_TRAINING)
    validation = None
    if job.data.validation and job.unseen is not None and job.unseen.size:
        validation = job.data.validation.take(job.unseen)
    return after_training(ensemble, job.data.train, key, job.finished, validation)


def after_training(
    ensemble: Members,
    data: tuple[Any, Any],
    key: Array,
    finished: Sequence[Variables] = (),
    validation: tuple[Any, Any] | None = None,
) -> Members:
    """Takes each member through the method's last step, apart from the first, `finished` ones."""
    method, head = ensemble.spec.method, ensemble.head_network
    if not method.overrides("after_training"):
        return ensemble
    spec = ensemble.spec
    model = SplitModel(spec.trunk, head, spec.scaling, spec.task, spec.training.augmentation)
    forward = Forward(model, ensemble.trunk, validation, spec.training.calibrate)
    members = jax.device_get(list(finished))
    for member in map(ensemble.member, range(len(members), ensemble.num_members)):
        final = head.from_flax(method.after_training(head.to_flax(member), forward, data, key))
        for name, layer in final.items():  # An empty collection would not survive being stored.
            member[name] = member[name] | {
                kind: x for kind, x in layer.items() if jax.tree.leaves(x)
            }
        members.append(member)
    return Members.of_members(ensemble.spec, members)


def _phases_left(job: Job, done: int) -> Iterator[tuple[Phase, range]]:
    """Yields each phase that goes past `done` steps, and which of the job's steps are its own."""
    steps = range(0)
    for phase in job.phases:
        steps = range(steps.stop, steps.stop + phase.epochs * job.steps_per_epoch)
        if steps.stop > done:
            yield phase, steps


def _train_phase(
    job: Job, phase: Phase, steps: range, trainer: Trainer, feeds: list[Feed], state: State
) -> Iterator[tuple[State, int, float]]:
    """Yields each state with its epoch, and with the mean loss of that epoch so far."""
    ensemble, members = state.ensemble, np.array(phase.members)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(job.key, _TRAIN), members)
    learners = trainer.start(ensemble.trunk, ensemble.heads, members)
    learners = devices.replicate(_restored(learners, state.learners), trainer.mesh)

    def ensemble_of(learned: Variables) -> Members:
        trunk, heads = trainer.finish(ensemble.trunk, ensemble.heads, members, learned)
        return ensemble.replace(trunk=trunk, heads=heads)

    step, stride = state.step - steps.start, 1
    while step < len(steps):
        epoch, offset = divmod(step, job.steps_per_epoch)
        count, began = min(stride, job.steps_per_epoch - offset), time.monotonic()
        learners = feeds[0].advance(
            trainer, learners, ensemble.trunk, keys, range(step, step + count)
        )
        if not trainer.is_finite(learners.variables, learners.epoch_loss):
            raise _diverged(job, epoch)
        fitting = int(count * _SECONDS_PER_CALL / max(time.monotonic() - began, 1e-4))
        stride, step = hosts.largest(min(max(1, fitting), job.steps_per_epoch)), step + count

        figures, history = (
            {"loss": np.asarray(learners.epoch_loss) / (offset + count)},
            state.history,
        )
        if step % job.steps_per_epoch == 0:
            for feed in feeds[1:]:
                scores = jax.device_get(feed.validate(trainer, learners.current, ensemble.trunk))
                if job.spec.training.keep_best:
                    loss = _stopping_loss(job, scores, is_last=step == len(steps))
                    learners = trainer.keep_if_best(learners, loss)
                figures |= {f"validation_{name}": values for name, values in scores.items()}
            history += (rows := _history_rows(trainer, phase, epoch, figures))
            if job.spec.training.callback and _callback_stops(
                job, rows, State(step, ensemble_of(learners.current), (), history)
            ):
                step = len(steps)
        if step == len(steps):
            state = State(steps.stop, ensemble_of(learners.result), (), history)
        else:
            state = State(steps.start + step, ensemble, _storable(learners), history)
        yield state, epoch, float(figures["loss"].mean())


def _stopping_loss(job: Job, scores: dict[str, Any], *, is_last: bool) -> np.ndarray:
    """Returns each member's loss for `keep_best`, in nats for one row."""
    training, loss = job.spec.training, scores["nll"]
    if training.std_weighting:  # The variance overfits sooner than the mean, so both have a say.
        loss = (loss + np.log(scores["rmse"])) / 2
    if not is_last:
        return loss
    # Among many epochs, one will look a little better than the last by chance.
    count = len(job.data.validation_rows(job.spec.stopping_share)[0])
    return loss - training.stopping_margin / max(count, 1)


def _storable(learners: Learners) -> tuple[Any, ...]:
    """Lists the leaves as plain arrays. An optimiser's state may hold PRNG keys."""
    return tuple(jax.random.key_data(x) if is_key(x) else x for x in jax.tree.leaves(learners))


def _restored(fresh: Learners, stored: tuple[Any, ...]) -> Learners:
    if not stored:
        return fresh
    if list(map(np.shape, stored)) != list(map(np.shape, _storable(fresh))):
        raise InputError(
            "The checkpoint is of another optimizer. Resume with the one that began it."
        )
    arrays = iter(stored)
    return jax.tree.map(
        lambda x: (jax.random.wrap_key_data if is_key(x) else np.asarray)(next(arrays)), fresh
    )


def _history_rows(
    trainer: Trainer, phase: Phase, epoch: int, figures: dict[str, Any]
) -> tuple[Row, ...]:
    rate = None
    if isinstance(trainer.training.optimizer, str):  # A user's optimiser does not tell its rate.
        last = trainer.learning_rate((epoch + 1) * trainer.steps_per_epoch - 1)
        rate = float(str(np.float32(last)))  # So that 0.05 is not stored as 0.05000000074505806.
    return tuple(
        {"member": member, "epoch": epoch + 1, "learning_rate": rate}
        # JSON has no NaN, which early running statistics can give on validation data.
        | {name: float(v[i]) if math.isfinite(v[i]) else None for name, v in figures.items()}
        for i, member in enumerate(phase.members)
    )


def _callback_stops(job: Job, rows: tuple[Row, ...], now: State) -> bool:
    """Calls the user's callback for each member. Members that train together stop together."""
    callback, answers = job.spec.training.custom["callback"].value, []
    wants_model = (
        not inspect.isbuiltin(callback) and "ensemble" in inspect.signature(callback).parameters
    )
    for row in rows:
        extra = {"ensemble": _snapshot(job, now, row["member"])} if wants_model else {}
        answer = callback(dict(row), **extra)  # Only a boolean counts, not what `write` returns.
        answers.append(getattr(answer, "dtype", type(answer)) in (bool,) and bool(answer))
    return bool(hosts.largest(int(all(answers))))


def _snapshot(job: Job, now: State, member: int) -> Ensemble:
    """Finishes one member as it is now, as a model of its own that can be saved."""
    spec = dataclasses.replace(
        job.spec, method=dataclasses.replace(job.spec.method, num_members=1), kept_members=0
    )
    alone = dataclasses.replace(job, spec=spec.with_provenance(workdir=None), finished=[])
    ensemble = now.ensemble.replace(heads=take(now.ensemble.heads, slice(member, member + 1)))
    history = tuple(row for row in now.history if row["member"] == member)
    return Ensemble.of(finish(alone, State(now.step, ensemble, (), history)))


def _status(job: Job, phase: Phase, state: State, epoch: int, loss: float) -> Iterator[str]:
    if (count := job.spec.method.num_members) > 1:
        numbers = dict.fromkeys((phase.members[0] + 1, phase.members[-1] + 1))
        yield f"member {'-'.join(map(str, numbers))}/{count}"
    yield from (f"epoch {epoch + 1}/{phase.epochs}", f"loss {loss:.4f}")
    score, last = job.spec.task.error_score, state.history[-1] if state.history else {}
    if last.get("member") in phase.members and last.get(f"validation_{score}") is not None:
        yield f"val {score} {last[f'validation_{score}']:.4f}"


def _diverged(job: Job, epoch: int) -> InputError:
    training = job.spec.training
    remedy = f"Use a learning_rate below {training.learning_rate:g}"
    if own := " and ".join(name for name in training.custom if name != "callback"):
        remedy = f"Check your own {own}, or lower the learning rate"
    return InputError(
        f"The loss or the weights became NaN or infinite in epoch {epoch + 1}, and that state was "
        f"not kept. {remedy}, in a new workdir."
    )
