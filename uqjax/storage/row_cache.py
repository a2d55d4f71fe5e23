"""Keeps what has been computed for single rows on disk, in a cache of bounded size.

Each kind of result has a folder, with one file of a fixed size for each row. A file ends with its
checksum, so one that is damaged or half written counts as missing, and no lock is needed.
"""

import contextlib
import os
import shutil
import warnings
import zlib
from pathlib import Path

from uqjax.errors import InputError
from uqjax.storage.files import cache_folder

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
    """The results of one kind. Room is made for `rows` new ones before the first is written."""

    def __init__(self, kind: str, row_bytes: int, rows: int) -> None:
        self._folder = cache_folder() / "features" / f"{kind}-{row_bytes}"
        self._row_bytes, self._wanted = row_bytes, bytes_on_disk(rows, row_bytes)
        self._has_room, self._is_writable = False, True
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
            if not self._has_room:
                _make_room(self._folder.parent, self._wanted)
                self._has_room = True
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


def _make_room(root: Path, wanted: int) -> None:
    """Removes the kinds that were used longest ago, until `wanted` more bytes fit."""
    kinds = []
    for folder in root.glob("*-*[0-9]"):
        # Another process may be removing it, and a folder that is not ours has no size in its name.
        with contextlib.suppress(OSError, ValueError):
            rows, row_bytes = sum(1 for _ in folder.iterdir()), int(folder.name.split("-")[1])
            kinds.append((folder.stat().st_mtime, bytes_on_disk(rows, row_bytes), folder))
    room = limit_bytes() - wanted
    for _, size, folder in sorted(kinds, reverse=True):
        if (room := room - size) < 0:
            shutil.rmtree(folder, ignore_errors=True)
