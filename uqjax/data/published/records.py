"""Reads records by number from the two kinds of TFDS shard, without TensorFlow."""

import array
import functools
import os
import struct
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from uqjax.data.published.damage import reporting_damage
from uqjax.errors import InputError

_HEADER, _FOOTER = struct.Struct("<8sI"), struct.Struct("<I")


class TFRecordShard:
    """Reads a TFRecord file.

    Each record is its length, the length's checksum, the data and the data's checksum.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offsets = array.array("q", [0])
        with reporting_damage(path, struct.error), path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            while file.tell() < size:
                self._offsets.append(file.seek(_read_length(file) + _FOOTER.size, os.SEEK_CUR))
            if file.tell() > size:
                raise ValueError("its last record is incomplete")

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def read(self, index: int) -> bytes:
        # A handle of its own lets threads read at once, and none stays open.
        with reporting_damage(self.path, struct.error), self.path.open("rb") as file:
            file.seek(self._offsets[index])
            data = file.read(_read_length(file))
            return _verify_checksum(data, *_FOOTER.unpack(file.read(_FOOTER.size)))


def _read_length(file: BinaryIO) -> int:
    return int.from_bytes(_verify_checksum(*_HEADER.unpack(file.read(_HEADER.size))), "little")


def _verify_checksum(data: bytes, masked_crc: int) -> bytes:
    import google_crc32c

    crc = google_crc32c.value(data)
    if ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32 != masked_crc:
        raise ValueError("a record does not match its checksum")
    return data


class ArrayRecordShard:
    def __init__(self, path: Path) -> None:
        self.path = path
        with reporting_damage(path, RuntimeError):
            stat = path.stat()
            self._key = (path, stat.st_mtime_ns, stat.st_size)
            self._count = _open_array_record(*self._key)[0].num_records()

    def __len__(self) -> int:
        return self._count

    def read(self, index: int) -> bytes:
        with reporting_damage(self.path, RuntimeError):
            reader, lock = _open_array_record(*self._key)
            with lock:
                return reader.read([index])[0]


# A set can have more shards than a process may keep open. `_stamp` expires a rewritten file.
@functools.lru_cache(maxsize=32)
def _open_array_record(path: Path, *_stamp: int) -> tuple[Any, threading.Lock]:
    try:
        from array_record.python.array_record_module import ArrayRecordReader
    except ImportError as error:
        raise InputError(
            f"Reading {path} needs pip install array-record, which has no Windows build. "
            "Otherwise prepare the data set as TFRecord."
        ) from error
    options = "readahead_buffer_size:0,max_parallelism:0"
    reader = ArrayRecordReader(str(path), options, file_reader_buffer_size=2**15)
    if not reader.ok():
        reader.close()  # Raises the cause, which opening does not.
    return reader, threading.Lock()


Shard = TFRecordShard | ArrayRecordShard
FORMATS: dict[str, type[Shard]] = {"tfrecord": TFRecordShard, "array_record": ArrayRecordShard}


def locate(
    file_format: str, lengths: dict[Path, int], wanted: range
) -> Iterator[tuple[Shard, int]]:
    """Yields each wanted row's shard and its number there. Other shards are not opened."""
    start = 0
    for path, length in lengths.items():
        if inside := range(max(wanted.start - start, 0), min(wanted.stop - start, length)):
            shard = FORMATS[file_format](path)
            with reporting_damage(path):
                if len(shard) != length:
                    raise ValueError(f"it has {len(shard)} records, not {length}")
            yield from ((shard, index) for index in inside)
        start += length
