"""Atomic writes of text, CSV and JSON, reads of small files, and the cache folder."""

import contextlib
import csv
import errno
import io
import json
import math
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs

from uqjax.errors import InputError
from uqjax.storage.buckets import is_remote
from uqjax.storage.formatting import spreadsheet_text

PARTIAL = ".partial"
MAX_FILE_BYTES = 256 * 2**20


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yields a file to write, which takes the place of `path` only once it is whole."""
    if is_remote(path):  # An object appears whole, when its upload ends.
        with tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            path.write_bytes(file.read())
        return
    path = path.resolve()  # A link stays a link.
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")  # Two writers never share it.
    try:
        with partial.open("wb") as file:
            with contextlib.suppress(OSError):  # There may be no earlier file, or no modes.
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InputError(
            f"{path} cannot be written: the disk is full. Free some space, and repeat the command."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def cache_folder() -> Path:
    """Returns the folder for what can be fetched or computed again."""
    chosen = os.environ.get("UQJAX_CACHE_DIR")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("uqjax")


def private_cache(name: str) -> Path:
    """Makes a folder in the cache that only this user can read, for what comes from their data."""
    folder = cache_folder() / name
    with contextlib.suppress(OSError):  # Whoever then writes to it says what is wrong.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
    return folder


def read_file(path: Path) -> bytes:
    """Reads one of many small files, such as an image, from a disk or a bucket."""
    try:
        if is_remote(path):  # One request, for no more than the limit.
            return path.fs.cat_file(path.path, 0, MAX_FILE_BYTES)  # type: ignore[attr-defined]
        if path.stat().st_size > MAX_FILE_BYTES or not path.is_file():
            raise InputError(
                f"{path} is no plain file of at most {MAX_FILE_BYTES // 2**20} MiB. Remove it."
            )
        return path.read_bytes()
    except OSError as error:
        cause = error.strerror or repr(error)  # The errors of a bucket have no `strerror`.
        raise InputError(f"{path} cannot be read: {cause}.") from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))


def write_csv(path: Path, pieces: Iterable[Mapping[str, Any]]) -> int:
    """Writes each piece's columns as it comes, and returns the number of rows."""

    def cell(value: Any) -> str:
        return spreadsheet_text(value) if isinstance(value, str) else str(value).lower()

    count = 0
    with replacing(path) as file:
        for columns in pieces:
            writer = csv.writer(text := io.StringIO())
            if count == 0:
                writer.writerow(map(cell, columns))
            for row in zip(*columns.values(), strict=True):
                writer.writerow(map(cell, row))
                count += 1
            file.write(text.getvalue().encode())
    return count


def write_json(path: Path, value: Any) -> None:
    write_text(path, to_json(value, indent=2) + "\n")


def to_json(value: Any, indent: int | None = None) -> str:
    """Returns strict JSON, in which NaN and infinity become null."""

    def strict(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: strict(entry) for name, entry in value.items()}
        if isinstance(value, list | tuple):
            return list(map(strict, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(strict(value), indent=indent)
