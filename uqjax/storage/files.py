"""Files that are either whole or absent."""

import contextlib
import csv
import errno
import io
import json
import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from uqjax.errors import InputError
from uqjax.storage.buckets import is_remote
from uqjax.storage.formatting import spreadsheet_text

PARTIAL = ".partial"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    if is_remote(path):  # An object appears whole, when its upload ends.
        with tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            path.write_bytes(file.read())
        return
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("wb") as file:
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


def check_output(path: Path, *signs: bytes) -> None:
    """A file that is there may be replaced only if its start has one of any `signs`."""
    if path.is_dir() or not (is_remote(path) or path.parent.is_dir()):
        raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")
    if signs and path.exists():
        with path.open("rb") as file:
            start = file.read(300)
        if start and not any(sign in start for sign in signs):
            raise InputError(
                f"{path} exists and is no output of this command. Choose another name."
            )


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
                writer.writerow(columns)
            for row in zip(*columns.values(), strict=True):
                writer.writerow(map(cell, row))
                count += 1
            file.write(text.getvalue().encode())
    return count


def write_json(path: Path, value: Any) -> None:
    write_text(path, to_json(value, indent=2) + "\n")


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which NaN and infinity become null."""

    def strict(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: strict(entry) for name, entry in value.items()}
        if isinstance(value, list | tuple):
            return list(map(strict, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(strict(value), indent=indent)
