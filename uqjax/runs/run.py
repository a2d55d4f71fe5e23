"""Creating, resuming and opening a run directory."""

import contextlib
import dataclasses
import itertools
import logging
import os
import signal
import threading
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path

import jax

from uqjax.core.ensemble import Ensemble
from uqjax.data.dataset import Dataset, load_dataset
from uqjax.errors import InputError
from uqjax.machine import hosts
from uqjax.methods import MCSD
from uqjax.runs import checkpoints
from uqjax.runs.config import CONFIG, Config, differences, is_run, read_config, write_config
from uqjax.runs.journal import Journal, Saving
from uqjax.runs.lock import LOCK, only_writer
from uqjax.storage import buckets
from uqjax.storage.files import PARTIAL
from uqjax.training import loop
from uqjax.training.job import Job

log = logging.getLogger(__name__)


class Stopped(KeyboardInterrupt):
    """Training saved its state and stopped for a signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__()
        self.signal_number = signal_number


def load(workdir: str | os.PathLike[str]) -> Ensemble:
    """The ensemble of a finished run directory, on any devices. Nothing is unpickled."""
    workdir = buckets.as_path(workdir)
    config = read_config(workdir)
    if not checkpoints.is_finished(workdir):
        raise InputError(
            f"The run in {workdir} has not finished. Repeat its train command, with this "
            "workdir, to resume it."
        )
    return checkpoints.load_model(workdir, config.plan)


def is_missing(source: str) -> bool:
    """Whether it is a path, and no data set's name, at which there is nothing."""
    return (path := buckets.as_path(source)).is_absolute() and not path.exists()


def data_source(config: Config) -> str:
    source = config.dataset.source
    if is_missing(source):
        raise InputError(f"The run's data, {source}, is gone. Say where it is now with --dataset.")
    return source


def is_own_data(config: Config, dataset: str) -> bool:
    """Whether `dataset` names the run's data, or is the same content in another place."""
    if config.dataset.source in (dataset, buckets.absolute(dataset)):
        return True
    if not buckets.as_path(dataset).exists():
        return False
    with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore"):
        data = load_dataset(dataset, config.plan.task.name, config.reading, config.plan.scaling)
        return data.sha256 == config.dataset.sha256
    return False


def dataset_of(config: Config, moved_to: str | None = None, data_dir: str | None = None) -> Dataset:
    """The data that a run was trained on, split as it was then."""
    source, plan = moved_to or data_source(config), config.plan
    reading = dataclasses.replace(config.reading, data_dir=data_dir or config.reading.data_dir)
    data = load_dataset(source, plan.task.name, reading, plan.scaling)
    if data.sha256 != config.dataset.sha256:
        changed = f"{source} differs from the data that the run was trained on"
        if data.test_held_out:
            raise InputError(
                f"{changed}, so the held-out rows cannot be told from the others. Restore "
                "it, or give new examples alone as dataset."
            )
        warnings.warn(f"{changed}, so held-out rows may be ones that it has seen.", stacklevel=2)
    return data.hold_out(plan.recipe.validation_fraction)


def fresh_workdir(label: str) -> Path:
    """Makes `runs/LABEL-1`, or the first such directory that does not exist."""
    if jax.process_count() > 1:
        raise InputError("Several hosts need a workdir that all can read, such as gs://BUCKET/RUN.")
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (path := Path("runs", f"{label}-{number}")).mkdir(parents=True)
            break
    return path


def train_run(workdir: Path, job: Job, config: Config, saving: Saving | None = None) -> Ensemble:
    """Trains in `workdir`, from wherever the same job stopped there. A finished run is loaded.

    Every process reads the directory, and the leader alone writes to it.
    """
    with contextlib.ExitStack() as held:
        checks = []

        def claim() -> list[int] | None:
            if not is_run(workdir):
                _check_unused(workdir)
                buckets.make_folder(workdir)
            elif buckets.is_remote(workdir):  # There, taking the lock would stop a running job.
                _check_same(workdir, config)
            checks.append(held.enter_context(only_writer(workdir)))
            if not is_run(workdir):
                write_config(workdir, config)
            _check_same(workdir, config)
            if not checkpoints.is_finished(workdir):
                return checkpoints.saved_steps(workdir)
            checkpoints.remove_checkpoints(workdir)
            return None

        steps = hosts.from_leader(claim)
        if not hosts.is_leader():  # Its flags, or its copy of the data, may differ.
            _check_same(workdir, config)
        if steps is None:
            log.info("The run in %s has finished already.", workdir)
            return load(workdir)
        key = jax.random.key(config.seed)
        state = _first_state(workdir, job, key, steps)
        journal = Journal(workdir, state, saving or Saving(), *checks) if checks else None
        ensemble = loop.finish(job, key, _train(job, key, state, journal))

        def save() -> None:
            checks[0]()
            checkpoints.save_model(workdir, ensemble)

        hosts.from_leader(save)
        return ensemble


def with_stored_choices(job: Job, workdir: Path, given: Collection[str]) -> Job:
    """Takes over the defaults that depend on the hardware or version, so that a run resumes."""
    # The leader answers for all: it may be about to write the config.
    if not hosts.from_leader(lambda: is_run(workdir)):
        return job
    stored = read_config(workdir)
    method = job.plan.method
    if (
        isinstance(method, MCSD)
        and isinstance(stored.plan.method, MCSD)
        and "stratified" not in given
    ):
        method = dataclasses.replace(method, stratified=stored.plan.method.stratified)
        job = dataclasses.replace(job, plan=dataclasses.replace(job.plan, method=method))
    if stored.plan.method != method or stored.dataset.sha256 != job.data.sha256:
        return job
    names = (name for name in ("heads_together", "batch_size") if name not in given)
    recipe = dataclasses.replace(
        job.plan.recipe, **{n: getattr(stored.plan.recipe, n) for n in names}
    )
    if recipe.batch_size % jax.device_count():
        raise InputError(
            f"The run in {workdir} has batches of {recipe.batch_size}, so it needs a number of "
            f"devices that divides that, not {jax.device_count()}."
        )
    return dataclasses.replace(job, plan=dataclasses.replace(job.plan, recipe=recipe))


def _first_state(workdir: Path, job: Job, key: jax.Array, steps: list[int]) -> loop.State:
    if (state := checkpoints.load_state(workdir, job.plan, steps)) is None:
        return loop.initial_state(job, key)
    if hosts.largest(state.step) != -hosts.largest(-state.step):
        raise InputError(
            f"The hosts could not all read the same checkpoint of {workdir}. Try again."
        )
    log.info("Resuming at step %d of %d.", state.step, job.num_steps)
    return state


def _train(job: Job, key: jax.Array, state: loop.State, journal: Journal | None) -> loop.State:
    stop = 0
    with _deferred_signals() as received, journal or contextlib.nullcontext():
        for state in loop.train(job, key, state, progress=True):  # noqa: B020
            # A signal to any process stops all, at the same step.
            stop = hosts.largest(received[0] if received else 0)
            if journal:
                journal.record(state, must_save=bool(stop))
            if stop:
                break
    # The others wait here until the leader's last checkpoint is written.
    if stop := hosts.largest(received[0] if received else stop):
        raise Stopped(stop)
    return state


def _check_same(workdir: Path, config: Config) -> None:
    if found := differences(read_config(workdir), config):
        raise InputError(
            f"{workdir} holds a run with other settings: {'; '.join(found)}. "
            "Repeat its settings to resume it, or choose another workdir."
        )


def _check_unused(workdir: Path) -> None:
    ours = {LOCK, CONFIG + PARTIAL}
    if workdir.is_file() or any(path.name not in ours for path in workdir.glob("*")):
        raise InputError(f"{workdir} exists and is not a run. Choose a new or empty workdir.")


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects the first signal to stop, so the loop can save. A second one acts at once."""
    received: list[int] = []
    numbers = [signal.SIGINT, signal.SIGTERM]
    # A lost ssh connection sends SIGHUP, unless nohup has it ignored.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
        numbers.append(signal.SIGHUP)
    in_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in numbers if in_main_thread}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def receive(number: int, frame: object) -> None:
        received.append(number)
        restore()

    for number in before:
        signal.signal(number, receive)
    try:
        yield received
    finally:
        restore()
