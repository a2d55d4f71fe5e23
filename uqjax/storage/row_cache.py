"""Keeps what has been computed for single rows on disk, in a cache of bounded size.

Each kind of result has a folder, with one file of a fixed size for each row. A file ends with its
checksum, so one that is damaged or half written counts as missing, and no lock is needed.
"""

import contextlib
import os
import re
import shutil
import warnings
import zlib
from pathlib import Path

from uqjax.errors import InputError
from uqjax.storage.files import private_cache

VARIABLE, _DEFAULT_GB = "UQJAX_FEATURE_CACHE_GB", 4
# A file counts as at least this large, which also bounds their number.
_LEAST_BYTES = 2**14


def limit_bytes() -> float:
    text = os.environ.get(VARIABLE) or str(_DEFAULT_GB)
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(f"{VARIABLE} must be a number of gigabytes, or 0 for no cache, not {text!r}.")


def bytes_on_disk(rows: int, row_bytes: int) -> int:
    return rows * max(row_bytes, _LEAST_BYTES)


class RowCache:
    """A cache of one kind of result. `kind` is its name, in 32 hexadecimal digits."""

    def __init__(self, kind: str, row_bytes: int) -> None:
        self._folder = private_cache("features") / f"{kind}-{row_bytes}"
        self._row_bytes, self._room, self._is_writable = row_bytes, 0.0, True
        with contextlib.suppress(OSError):
            os.utime(self._folder)  # What was used last is removed last.

    def get(self, row: int) -> bytes | None:
        try:
            stored = self._file(row).read_bytes()
        except OSError:
            return None
        content = stored[: self._row_bytes]
        return content if stored == _with_checksum(content) else None

    def put(self, row: int, content: bytes) -> None:
        if not self._is_writable:
            return
        try:
            size = bytes_on_disk(1, self._row_bytes)
            if self._room < size:
                self._room = _make_room(self._folder, size)
            if self._room < size:  # This kind alone fills the cache, and keeps what it has.
                self._is_writable = False
                return
            self._room -= size
            self._folder.mkdir(parents=True, exist_ok=True)
            self._file(row).write_bytes(_with_checksum(content))
        except OSError as error:
            self._is_writable = False
            warnings.warn(
                f"Features cannot be cached ({error}). UQJAX_CACHE_DIR moves the cache.",
                stacklevel=1,
            )

    def _file(self, row: int) -> Path:
        return self._folder / f"{row:016x}"


def _with_checksum(content: bytes) -> bytes:
    return content + zlib.crc32(content).to_bytes(4)


def _make_room(own: Path, wanted: int) -> float:
    """Removes other kinds, oldest first, until `wanted` bytes fit. Returns the room left."""
    kinds = []
    for folder in own.parent.glob("*"):
        with contextlib.suppress(OSError):  # Another process may be removing it.
            if match := re.fullmatch(r"[0-9a-f]{32}-(\d+)", folder.name):
                size = bytes_on_disk(sum(1 for _ in folder.iterdir()), int(match[1]))
                kinds.append((folder.stat().st_mtime, size, folder))
    room = limit_bytes() - sum(size for _, size, _ in kinds)
    for _, size, folder in sorted(kinds):
        if room < wanted and folder != own:
            shutil.rmtree(folder, ignore_errors=True)
            room += size
    return room
