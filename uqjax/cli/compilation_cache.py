"""Keeps the programs that a command compiles, so that the next command only loads them.

JAX does the storing. Its key covers the program, the compiler's version and options, and the
device, down to a CPU's instruction sets, so different machines may share one folder. It leaves out
the number of cores, which XLA compiles in, so each number has a folder of its own.
"""

import contextlib
import logging
import os
import re
import stat
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from uqjax.machine.console import WARNINGS
from uqjax.resources import schedulable_cores
from uqjax.storage.files import cache_folder

_DEFAULT_BYTES = 500_000_000
_NO_LIMIT = -1
# JAX's warning when it has failed to use an entry, and compiles instead.
_FAILURE = r"Error \w+ persistent compilation cache entry for '([\w.-]*)"


@contextlib.contextmanager
def keeping_programs() -> Iterator[None]:
    """Turns the cache on, unless the user has turned JAX's off or has given it a folder."""
    before = dict(jax.config.values)
    is_wanted = before["jax_enable_compilation_cache"] and not before["jax_compilation_cache_dir"]
    if not (is_wanted and all(map(_is_private, ((folder := _folder()).parent, folder)))):
        yield
        return
    settings = {
        "jax_compilation_cache_dir": str(folder),
        # JAX's own limit reads every entry's age at each write, and in jax 0.10 one interrupted
        # write makes all later ones fail. `_trim` applies the limit once for each command.
        "jax_compilation_cache_max_size": _NO_LIMIT,
    }
    defaults = {
        "jax_persistent_cache_min_compile_time_secs": 0,  # Most of ours take under its 1 second.
        "jax_persistent_cache_enable_xla_caches": "none",  # Nothing would trim or mend those.
    }
    settings |= {name: value for name, value in defaults.items() if name.upper() not in os.environ}
    _configure(settings)
    try:
        with _dropping_failed_entries(folder):
            yield
    finally:
        _configure({name: before[name] for name in settings})
        limit = before["jax_compilation_cache_max_size"]
        _trim(folder.parent, _DEFAULT_BYTES if limit == _NO_LIMIT else limit)


def stop_keeping_programs() -> None:
    """Turns off what `keeping_programs` turned on. A folder that the user chose stays in use."""
    if jax.config.values["jax_compilation_cache_dir"] == str(_folder()):
        _configure({"jax_compilation_cache_dir": None})


def _folder() -> Path:
    return cache_folder().absolute() / "compiled" / f"{schedulable_cores()}-cores"


def _is_private(folder: Path) -> bool:
    """Makes the folder, and says whether only this user can write to it. Its files are code."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return False
    if os.name != "posix":
        return True
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _configure(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    reset_cache()  # JAX reads the folder's name only once.


@contextlib.contextmanager
def _dropping_failed_entries(folder: Path) -> Iterator[None]:
    """Deletes an entry that is damaged or half written, which JAX would never replace."""

    def is_other_warning(record: logging.LogRecord) -> bool:
        if failure := re.search(_FAILURE, record.getMessage()):
            # The warning names only the function, so its other entries go too.
            for entry in folder.glob(f"{failure[1]}-*"):
                with contextlib.suppress(OSError):
                    entry.unlink()
        return not failure

    WARNINGS.addFilter(is_other_warning)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("always", _FAILURE)
            yield
    finally:
        WARNINGS.removeFilter(is_other_warning)


def _trim(folder: Path, limit: int) -> None:
    """Deletes the entries that were used longest ago, until the rest fit into `limit` bytes."""
    # If another command is trimming too, or the folder is read-only, a later one will do it.
    with contextlib.suppress(OSError):
        entries = {entry: entry.stat() for entry in folder.rglob("*-cache")}
        size = sum(status.st_size for status in entries.values())
        for entry in sorted(entries, key=lambda entry: entries[entry].st_atime):
            if size <= limit:
                break
            entry.unlink()
            size -= entries[entry].st_size
