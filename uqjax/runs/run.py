"""Creating, resuming and opening a run directory."""

import contextlib
import dataclasses
import itertools
import logging
import os
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import filelock
import jax

from uqjax.data.dataset import Dataset, load_dataset
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.files import PARTIAL
from uqjax.runs import storage
from uqjax.runs.config import CONFIG, Config, differences, is_run, read_config, write_config
from uqjax.training import loop
from uqjax.training.job import Job

log = logging.getLogger(__name__)

_LOCK = ".lock"
# The least time between checkpoints, at the end of an epoch and inside one.
_SECONDS_AT_EPOCH_END, _SECONDS_IN_EPOCH = 10, 120


class Stopped(KeyboardInterrupt):
    """Training saved its state and stopped for a signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__()
        self.signal_number = signal_number


def load(workdir: str | os.PathLike[str]) -> Ensemble:
    """The ensemble of a finished run directory, on any devices. Nothing is unpickled."""
    workdir = Path(workdir).expanduser()
    config = read_config(workdir)
    if not storage.is_finished(workdir):
        raise InputError(
            f"The run in {workdir} has not finished. Repeat its train command, with this "
            "workdir, to resume it."
        )
    return storage.load_model(workdir, config.plan)


def data_source(config: Config) -> str:
    source = config.dataset.source
    if Path(source).is_absolute() and not Path(source).exists():
        raise InputError(f"The run's data, {source}, is gone. Say where it is now with --dataset.")
    return source


def is_own_data(config: Config, dataset: str) -> bool:
    return config.dataset.source in (dataset, str(Path(dataset).expanduser().resolve()))


def dataset_of(config: Config, moved_to: str | None = None, data_dir: str | None = None) -> Dataset:
    """The data that a run was trained on, split as it was then."""
    source, plan = moved_to or data_source(config), config.plan
    reading = dataclasses.replace(config.reading, data_dir=data_dir or config.reading.data_dir)
    data = load_dataset(source, plan.task.name, reading, plan.scaling)
    if data.sha256 != config.dataset.sha256:
        warnings.warn(f"{source} differs from the data that the run was trained on.", stacklevel=2)
    return data.hold_out(plan.recipe.validation_fraction)


def fresh_workdir(label: str) -> Path:
    """Makes `runs/LABEL-1`, or the first such directory that does not exist."""
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (path := Path("runs", f"{label}-{number}")).mkdir(parents=True)
            break
    return path


def train_run(workdir: Path, job: Job, config: Config) -> Ensemble:
    """Trains in `workdir`, from wherever the same job stopped there. A finished run is loaded."""
    if not is_run(workdir):
        _check_unused(workdir)
    workdir.mkdir(parents=True, exist_ok=True)
    with _only_writer(workdir):
        if not is_run(workdir):
            write_config(workdir, config)
        elif found := differences(read_config(workdir), config):
            raise InputError(
                f"{workdir} holds a run with other settings: {'; '.join(found)}. "
                "Repeat its settings to resume it, or choose another workdir."
            )
        if storage.is_finished(workdir):
            log.info("The run in %s has finished already.", workdir)
            return load(workdir)
        key = jax.random.key(config.seed)
        ensemble = loop.finish(job, key, _train(workdir, job, key))
        storage.save_model(workdir, ensemble)
        return ensemble


def with_stored_choices(job: Job, workdir: Path) -> Job:
    """Takes over the one default that depends on the hardware, so a run resumes on any."""
    if not is_run(workdir):
        return job
    stored = read_config(workdir).plan
    if stored.method != job.plan.method:
        return job
    recipe = dataclasses.replace(job.plan.recipe, heads_together=stored.recipe.heads_together)
    return dataclasses.replace(job, plan=dataclasses.replace(job.plan, recipe=recipe))


def _train(workdir: Path, job: Job, key: jax.Array) -> loop.State:
    if (state := storage.load_state(workdir, job.plan)) is None:
        state = loop.initial_state(job, key)
    else:
        log.info("Resuming at step %d of %d.", state.step, job.num_steps)
    storage.write_history(workdir, state.history)

    # The first epoch to end is always saved.
    written, saved_at = len(state.history), time.monotonic() - _SECONDS_AT_EPOCH_END
    with _deferred_signals() as received:
        for state in loop.train(job, key, state, progress=True):  # noqa: B020
            ends_epoch = len(state.history) > written
            interval = _SECONDS_AT_EPOCH_END if ends_epoch else _SECONDS_IN_EPOCH
            # Read once: a signal during this turn is left for the next, which saves first.
            stopping, ends_phase = bool(received), not state.learners
            if stopping or ends_phase or time.monotonic() - saved_at >= interval:
                storage.save_state(workdir, state)
                saved_at = time.monotonic()
            storage.append_history(workdir, state.history[written:])
            written = len(state.history)
            if stopping:
                break
    if received:
        raise Stopped(received[0])
    return state


def _check_unused(workdir: Path) -> None:
    ours = {_LOCK, CONFIG + PARTIAL}
    if workdir.is_file() or any(path.name not in ours for path in workdir.glob("*")):
        raise InputError(f"{workdir} exists and is not a run. Choose a new or empty workdir.")


@contextlib.contextmanager
def _only_writer(workdir: Path) -> Iterator[None]:
    try:
        held = filelock.FileLock(workdir / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another process is training in {workdir}. Wait for it, or choose another workdir."
        ) from None
    with held:
        yield


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects the first Ctrl-C or SIGTERM, so the loop can save. A second one acts at once."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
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
