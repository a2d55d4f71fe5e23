"""What a run writes while it trains: checkpoints in the background, the history, TensorBoard."""

import dataclasses
import json
import logging
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import jax

from uqjax.errors import InputError
from uqjax.options import check_options, option
from uqjax.runs import checkpoints
from uqjax.storage import buckets
from uqjax.storage.files import write_text
from uqjax.training.loop import State

log = logging.getLogger(__name__)

HISTORY, TENSORBOARD = "history.jsonl", "tensorboard"
_SECONDS, _SECONDS_AT_EPOCH_END = 120, 10
# On Google Drive, each replaced checkpoint goes to the trash, which counts against the quota.
_SECONDS_ON_DRIVE = 1800
_DRIVE_FOLDERS = {"MyDrive", "My Drive", "Shareddrives", "Shared drives", ".shortcut-targets-by-id"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Saving:
    """How a run is saved. These settings change no result, so they may differ on resuming."""

    checkpoint_seconds: float | None = option(
        None, "the most time between checkpoints; by default 120, or 1800 on Google Drive", low=0
    )
    tensorboard: bool = option(False, "also write each epoch's figures for TensorBoard")

    def __post_init__(self) -> None:
        check_options(self)
        if self.tensorboard:
            _tensorboard()


class Journal:
    """Saves checkpoints in a background thread, one at a time. The next save raises any error."""

    def __init__(
        self, workdir: Path, first: State, saving: Saving, check_lock: Callable[[], None]
    ) -> None:
        self._workdir, self._saving, self._check_lock = workdir, saving, check_lock
        self._pool = ThreadPoolExecutor(1)
        self._epochs = len(first.history)
        self._on_drive = not buckets.is_remote(workdir) and bool(
            _DRIVE_FOLDERS.intersection(workdir.resolve().parts)
        )
        default = _SECONDS_ON_DRIVE if self._on_drive else _SECONDS
        self._seconds = default if saving.checkpoint_seconds is None else saving.checkpoint_seconds
        if self._on_drive:
            log.info(
                "Saving every %g minutes, because Google Drive keeps old checkpoints in its trash.",
                self._seconds / 60,
            )
        # The first epoch to end is saved, except on Drive.
        self._saved_at = time.monotonic() - min(_SECONDS_AT_EPOCH_END, self._seconds)
        self._logged = 0
        if saving.tensorboard:  # It may have run ahead of the checkpoint.
            buckets.remove_tree(workdir / TENSORBOARD)
        self._pending: Future[None] = self._pool.submit(self._write_history, first.history)

    def record(self, state: State, *, must_save: bool) -> None:
        ends_epoch, self._epochs = len(state.history) > self._epochs, len(state.history)
        interval = self._seconds
        if not self._on_drive:
            interval = min(interval, _SECONDS_AT_EPOCH_END) if ends_epoch else interval
            must_save = must_save or not state.learners  # There are none between phases.
        is_due = time.monotonic() - self._saved_at >= interval
        if must_save or (is_due and self._pending.done()):
            self._pending.result()
            ensemble, learners = jax.device_get((state.ensemble, state.learners))
            on_host = dataclasses.replace(state, ensemble=ensemble, learners=learners)
            self._pending, self._saved_at = self._pool.submit(self._save, on_host), time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: Any) -> None:
        self._pool.shutdown()
        if kind is None:
            self._pending.result()

    def _save(self, state: State) -> None:
        self._check_lock()
        checkpoints.save_state(self._workdir, state)
        self._write_history(state.history)

    def _write_history(self, history: Sequence[dict[str, Any]]) -> None:
        write_history(self._workdir, history)
        if self._saving.tensorboard and history[self._logged :]:
            self._write_events(history[self._logged :])
            self._logged = len(history)

    def _write_events(self, records: Sequence[dict[str, Any]]) -> None:
        folder = self._workdir / TENSORBOARD
        suffix = f".{self._logged}"  # Two writers within a second would share a file name.
        with (
            buckets.staged(folder) as local,
            _tensorboard().SummaryWriter(str(local), filename_suffix=suffix) as writer,
        ):
            for record in records:
                for name, value in record.items():
                    if name not in ("member", "epoch") and value is not None:
                        tag = f"{name}/member_{record['member']}"
                        writer.add_scalar(tag, value, record["epoch"])


def write_history(workdir: Path, history: Sequence[dict[str, Any]]) -> None:
    write_text(workdir / HISTORY, "".join(json.dumps(row) + "\n" for row in history))


def read_history(workdir: Path) -> tuple[dict[str, Any], ...]:
    try:
        return tuple(map(json.loads, (workdir / HISTORY).read_bytes().splitlines()))
    except FileNotFoundError:  # A model needs only its config and its weights.
        return ()
    except ValueError:
        warnings.warn(f"{workdir / HISTORY} is damaged, so the history is empty.", stacklevel=2)
        return ()


def _tensorboard() -> Any:
    try:
        import tensorboardX
    except ImportError as error:
        raise InputError("tensorboard needs pip install tensorboardX.") from error
    return tensorboardX
