"""Images whose bytes lie in a column of Parquet files, as the Hugging Face Hub stores them."""

import contextlib
import json
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from uqjax.errors import InputError
from uqjax.storage.table_sources import reading_parquet

_ROWS_AT_ONCE = 64


def image_column(path: Path) -> str | None:
    """Returns the name of the file's column of images, if it has one."""

    def is_bytes(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return any(field.name == "bytes" for field in kind)
        return kind in (pa.binary(), pa.large_binary())

    with reading_parquet(path):
        fields = [field for field in parquet.read_schema(path) if is_bytes(field.type)]
    # Plain bytes may be anything, such as a hash, so their name has to tell.
    words = ("im", "photo", "picture", "jp", "png")
    names = [
        f.name for f in fields if pa.types.is_struct(f.type) or f.name.lower().startswith(words)
    ]
    if len(names) > 1:
        raise InputError(f"{path} has images in both {names[0]!r} and {names[1]!r}. Keep one.")
    return names[0] if names else None


def class_names(path: Path, column: str) -> tuple[str, ...] | None:
    """Returns the names that the Hub has stored for a column's class numbers, if any."""
    with contextlib.suppress(KeyError, TypeError, ValueError):
        stored = json.loads(parquet.read_schema(path).metadata[b"huggingface"])
        return tuple(map(str, stored["info"]["features"][column]["names"]))
    return None


def file_names(paths: Sequence[Path], column: str) -> list[str | None]:
    """Returns the name that is stored beside each image's bytes, or nothing if none is."""
    names: list[str | None] = []
    for path in paths:
        with reading_parquet(path), parquet.ParquetFile(path) as file:
            kind = file.schema_arrow.field(column).type
            if not (pa.types.is_struct(kind) and kind.get_field_index("path") >= 0):
                return []
            names += pc.struct_field(file.read([f"{column}.path"]).column(0), "path").to_pylist()
    return names


class ImageBytes:
    """Reads an image's bytes by its row number.

    Parquet has no random access, so the first read copies all images to a temporary file.
    """

    def __init__(self, paths: Sequence[Path], column: str) -> None:
        self._paths, self._column, self._lock = paths, column, threading.Lock()
        self._ends: np.ndarray | None = None

    def __call__(self, row: int) -> bytes:
        with self._lock:
            if self._ends is None:
                self._ends = self._copy()
            self._file.seek(self._ends[row])
            return self._file.read(self._ends[row + 1] - self._ends[row])

    def _copy(self) -> np.ndarray:
        self._file, sizes = tempfile.TemporaryFile(), [0]  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for path in self._paths:
            for cells in self._pieces(path):
                sizes += (self._file.write(content or b"") for content in cells)
        return np.cumsum(sizes)

    def _pieces(self, path: Path) -> Iterator[list[bytes | None]]:
        options = {"buffer_size": 2**20, "pre_buffer": False}
        with reading_parquet(path), parquet.ParquetFile(path, **options) as file:
            for batch in file.iter_batches(
                _ROWS_AT_ONCE, columns=[self._column], use_threads=False
            ):
                cells = batch.column(0)
                is_struct = pa.types.is_struct(cells.type)
                yield (pc.struct_field(cells, "bytes") if is_struct else cells).to_pylist()
