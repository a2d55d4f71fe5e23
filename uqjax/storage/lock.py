"""Keeps a second process from training in the same run directory."""

import contextlib
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from uqjax.errors import InputError
from uqjax.storage import buckets

LOCK = ".lock"


@contextlib.contextmanager
def only_writer(workdir: Path) -> Iterator[Callable[[], None]]:
    """Claims `workdir` for this process, and yields a check to make before each write."""
    path = workdir / LOCK
    if buckets.is_remote(workdir):
        yield _take_over(path)
        return
    try:
        held = filelock.FileLock(path).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another process is training in {workdir}. Wait for it, or choose another workdir."
        ) from None
    with held:
        yield lambda: None


def _take_over(path: Path) -> Callable[[], None]:
    """Writes a new token to the lock file, and returns a check that it is still there.

    A bucket cannot tell a dead holder from a live one, so there the later process wins.
    """
    token = uuid.uuid4().hex.encode()
    path.write_bytes(token)

    def check() -> None:
        if path.read_bytes() != token:
            raise InputError(
                f"Another process has begun training in {path.parent}, so this one stops. "
                "Give each job its own workdir."
            )

    return check
