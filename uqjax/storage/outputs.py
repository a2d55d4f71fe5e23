"""The one rule for what a command may write over."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from uqjax.errors import InputError
from uqjax.storage.buckets import as_path, is_remote

_BYTES_TO_RECOGNISE = 2**20


def check_output(
    path: Path, is_ours: Callable[[Path], bool], inputs: Iterable[Any], overwrite: bool
) -> None:
    """Refuses an output that would replace one of the command's `inputs`, or a stranger's file.

    It may replace an empty file, or one that `is_ours` knows as an earlier output of the same
    kind. Any other file needs `overwrite`. Among `inputs`, whatever is no path is passed over.
    """
    if path.is_dir() or not (is_remote(path) or path.parent.is_dir()):
        raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")
    if not path.exists():
        return
    if any(_is_same_file(path, each) for each in _paths_among(inputs)):
        raise InputError(f"{path} is an input of this command, so it cannot be an output too.")
    if not (overwrite or path.stat().st_size == 0 or is_ours(path)):
        raise InputError(
            f"{path} exists and is no output of this command. Choose another name, or add "
            "--overwrite."
        )


def check_csv(path: Path, header: str, inputs: Iterable[Any], overwrite: bool) -> None:
    """Checks an output CSV file. An earlier output is known by the pattern `header`."""
    check_output(path, begins_like(header), inputs, overwrite)
    if path.suffix.lower() != ".csv":
        raise InputError(f"The output is written as CSV, so name the file {path.stem}.csv.")


def begins_like(pattern: str) -> Callable[[Path], bool]:
    """Returns a test of whether the start of a file matches a regular expression."""

    def matches(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.match(pattern.encode(), file.read(_BYTES_TO_RECOGNISE)))

    return matches


def _paths_among(inputs: Iterable[Any]) -> Iterable[Path]:
    for each in inputs:
        if isinstance(each, list | tuple):
            yield from _paths_among(each)
        elif isinstance(each, str | os.PathLike) or is_remote(each):
            yield as_path(each)


def _is_same_file(first: Path, second: Path) -> bool:
    if is_remote(first) or is_remote(second):
        return str(first) == str(second)
    return second.exists() and first.samefile(second)
