"""Reads .npz and .npy files. Nothing is ever unpickled."""

import contextlib
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from uqjax.errors import InputError
from uqjax.resources import within_memory
from uqjax.storage.formatting import first_few

# Data sets live in memory, so a larger file is refused before it is unpacked.
MAX_BYTES = within_memory(16 * 2**30)


def read_npz(path: Path, names: Collection[str]) -> dict[str, np.ndarray]:
    """Reads those of the arrays `names` that the file holds, in any case (`X_train`)."""
    with opened(path) as archive:
        members = find_members(archive, path, names)
        check_unpacked_size(path, sum(member.file_size for member in members.values()))
        return {name: read_member(archive, member, path) for name, member in members.items()}


def check_unpacked_size(
    path: Path, size: int, remedy: str = "Store images as uint8, or use a subset."
) -> None:
    """Refuses to hold more than `MAX_BYTES` of a file's arrays in memory."""
    if size > MAX_BYTES:
        raise InputError(
            f"{path} unpacks to at least {size / 2**30:.1f} GiB, and the limit is "
            f"{MAX_BYTES / 2**30:.3g} GiB. {remedy}"
        )


def array_names(path: Path) -> list[str]:
    with opened(path) as archive:
        return list(dict.fromkeys(array_name(member).lower() for member in archive.infolist()))


def array_name(member: zipfile.ZipInfo) -> str:
    return member.filename.removesuffix(".npy")


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Reads an array's shape, whether it is in Fortran's order, and its dtype."""
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def read_npy(path: Path) -> np.ndarray:
    """Maps an .npy file into memory, so that it is read only as it is used."""
    _require_file(path)
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except Exception as error:
        raise InputError(
            f"{path} is damaged or is not an .npy file of numbers ({error}). "
            "Write it again with numpy.save."
        ) from error


@contextlib.contextmanager
def opened(path: Path) -> Iterator[zipfile.ZipFile]:
    """Opens the zip file, and reports any failure inside the block as damage to it."""
    _require_file(path)
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            yield archive
    except InputError:
        raise
    except Exception as error:  # Zip files and NumPy's headers fail in many ways.
        raise InputError(
            f"{path} is damaged or is not an .npz file ({error}). Write it again with numpy.savez."
        ) from error


def _require_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")


def find_members(
    archive: zipfile.ZipFile, path: Path, names: Collection[str]
) -> dict[str, zipfile.ZipInfo]:
    """Finds those of the arrays `names` that the file holds, and refuses a file with none."""
    members = {}
    for member in archive.infolist():
        name = array_name(member).lower()
        if name in members:
            raise InputError(f"{path} has two arrays named {name}, apart from case. Keep one.")
        if name in names:
            members[name] = member
    if not members:
        held = first_few(map(array_name, archive.infolist()))
        raise InputError(f"{path} holds {held or 'nothing'}, but none of {', '.join(names)}.")
    return members


def read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> np.ndarray:
    with archive.open(member) as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise InputError(
                f"{array_name(member)} in {path} holds Python objects, which are "
                "never unpickled. Save it as numbers, or as text with .astype(str)."
            ) from error
