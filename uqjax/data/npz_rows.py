"""Reads some rows of a large array in an .npz file, without holding the rest."""

import functools
import math
import shutil
import struct
import tempfile
import weakref
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import IO, Any

import numpy as np

from uqjax.data import npz
from uqjax.errors import InputError
from uqjax.storage.buckets import is_remote

# An array of up to this many bytes is read at once, and a larger one in pieces of this size.
_PIECE = 2**22
# A zip member's header, of which only the lengths of the two fields that follow it are needed.
_LOCAL_HEADER = struct.Struct("<26xHH")


class StoredArray:
    """An array that stays in its file. It is not mapped, since mapped pages count as memory."""

    def __init__(self, path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
        self._path, self._member = path, member
        with archive.open(member) as file:
            self.shape, self._is_fortran, self.dtype = npz.read_npy_header(file)
            self._header_bytes = file.tell()
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        if self.dtype.hasobject:
            npz.read_member(archive, member, path)  # This refuses it.
        if self._header_bytes + self.size * self.dtype.itemsize > member.file_size:
            raise ValueError(f"{member.filename} is cut short")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        npz.check_unpacked_size(self._path, self._member.file_size)
        with npz.opened(self._path) as archive:
            return np.asarray(npz.read_member(archive, self._member, self._path), dtype)

    def rows(self, rows: slice) -> np.ndarray:
        """Returns a range of the rows of `[N]`, `[N, C]` or `[S, N, C]`, with three axes."""
        shape = with_three_axes(self.shape)
        # In Fortran's order the file holds the transpose, whose middle axis is still the rows.
        outer, count, inner = shape[::-1] if self._is_fortran else shape
        start, stop, _ = rows.indices(count)
        block = np.empty((outer, stop - start, inner), self.dtype)
        file, offset = self._unpacked
        for index, part in enumerate(block.view(np.uint8)):
            file.seek(offset + (index * count + start) * inner * self.dtype.itemsize)
            if file.readinto(part) < part.size:
                raise InputError(f"{self._path} was changed while it was being read.")
        return block.T if self._is_fortran else block

    @functools.cached_property
    def _unpacked(self) -> tuple[Any, int]:
        """Opens a file that can be read in any order, and says where the values begin in it."""
        in_place = self._member.compress_type == zipfile.ZIP_STORED and not is_remote(self._path)
        file = self._path.open("rb") if in_place else self._temporary_file()
        weakref.finalize(self, file.close)
        with npz.opened(self._path) as archive, archive.open(self._member) as stream:
            while piece := stream.read(_PIECE):  # Reading to the end verifies the checksum.
                if not in_place:
                    file.write(piece)
        if not in_place:
            return file, self._header_bytes
        file.seek(self._member.header_offset)
        skipped = sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
        return file, file.tell() + skipped + self._header_bytes

    def _temporary_file(self) -> IO[bytes]:
        folder = tempfile.gettempdir()
        if (size := self._member.file_size) > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"{npz.array_name(self._member)} in {self._path} unpacks to "
                f"{size / 1e9:.1f} GB, but {folder} has {free / 1e9:.1f} GB free. Set TMPDIR to a "
                "folder with room, or save a local file with numpy.savez, which is read in place."
            )
        return tempfile.TemporaryFile()


def with_three_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns `[N]` as `[1, N, 1]`, and `[N, C]` as `[1, N, C]`."""
    return {1: (1, *shape, 1), 2: (1, *shape)}.get(len(shape), shape)


def open_npz(path: Path, names: Collection[str]) -> dict[str, np.ndarray | StoredArray]:
    """Opens those of the arrays `names` that the file holds. Large ones stay in the file."""
    with npz.opened(path) as archive:
        return {
            name: StoredArray(path, archive, member)
            if member.file_size > _PIECE
            else npz.read_member(archive, member, path)
            for name, member in npz.find_members(archive, path, names).items()
        }
