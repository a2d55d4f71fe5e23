"""Reads CIFAR-10-C: one .npy file per corruption, in a folder or in place inside the tar."""

import functools
import math
import tarfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from uqjax.data.npz import read_npy_header
from uqjax.data.published import class_names, prepared, tfds
from uqjax.data.published.archives import Archive, is_gzip
from uqjax.data.published.damage import check_size, reporting_damage
from uqjax.data.stored import Part, Rows, Stored
from uqjax.errors import InputError

# Published averages are over BENCHMARK. The authors added EXTRA for validation.
BENCHMARK = (
    *("gaussian_noise", "shot_noise", "impulse_noise"),
    *("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    *("snow", "frost", "fog", "brightness"),
    *("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
)
EXTRA = ("speckle_noise", "gaussian_blur", "spatter", "saturate")
CORRUPTIONS = BENCHMARK + EXTRA
SEVERITIES = range(1, 6)

ARCHIVE = Archive("CIFAR-10-C.tar", "CIFAR-10-C", [f"{name}.npy" for name in CORRUPTIONS])
_LABELS = "labels.npy"
_IN_TFDS = {"glass_blur": "frosted_glass_blur", "elastic_transform": "elastic"}


class _Place(NamedTuple):
    """The file that holds an .npy array, and the byte at which the array begins there."""

    path: Path
    offset: int = 0


_Index = Callable[[], tuple[Path, Mapping[str, _Place]]]


def open_local(name: str, path: Path) -> Stored:
    places = _find_arrays(path)
    if not (present := [c for c in CORRUPTIONS if f"{c}.npy" in places]):
        raise ARCHIVE.incomplete(path, "has no CIFAR-10-C images")
    return _with_severities(name, present, lambda: (path, places))


def open_remote(name: str, fetch: Callable[[str], Path]) -> Stored:
    """Offers every split, and downloads the archive when the first one is read."""

    @functools.cache
    def index() -> tuple[Path, Mapping[str, _Place]]:
        path = fetch(ARCHIVE.name)
        return path, _find_arrays(path)

    return _with_severities(name, CORRUPTIONS, index)


def open_prepared(name: str, folder: Path) -> Stored | None:
    """Opens TFDS's configs, one for each corruption and severity that is prepared, as splits."""

    def read(version: Path, rows: Rows) -> Part:
        return tfds.open_version(name, version).splits["test"](rows)

    splits = {}
    for corruption in CORRUPTIONS:
        for severity in SEVERITIES:
            config = f"{_IN_TFDS.get(corruption, corruption)}_{severity}"
            if version := prepared.newest(folder / config):
                splits[f"{corruption}_{severity}"] = functools.partial(read, version)
    return Stored(name, splits, class_names.CIFAR10) if splits else None


def _with_severities(name: str, corruptions: Iterable[str], index: _Index) -> Stored:
    splits = {
        f"{corruption}_{severity}": functools.partial(_read, index, f"{corruption}.npy", severity)
        for corruption in corruptions
        for severity in SEVERITIES
    }
    return Stored(name, splits, class_names.CIFAR10)


def _find_arrays(path: Path) -> dict[str, _Place]:
    if path.is_dir():
        names = (*ARCHIVE.files, _LABELS)
        return {name: _Place(path / name) for name in names if (path / name).is_file()}
    with reporting_damage(path), path.open("rb") as file:
        if is_gzip(file):
            raise InputError(f"{path} is compressed, so it cannot be read in place. Unpack it.")
        with tarfile.open(fileobj=file, mode="r:") as archive:
            members = filter(tarfile.TarInfo.isfile, archive)
            return {PurePosixPath(m.name).name: _Place(path, m.offset_data) for m in members}


def _read(index: _Index, filename: str, severity: int, rows: Rows) -> Part:
    path, places = index()
    for name in (filename, _LABELS):
        if name not in places:
            raise ARCHIVE.incomplete(path, f"lacks {name}")
    images, labels = _map_array(places[filename]), _map_array(places[_LABELS])
    if images.ndim != 4 or images.dtype != np.uint8 or labels.shape != images.shape[:1]:
        raise InputError(
            f"{filename} in {path} is {images.dtype} {images.shape} and {_LABELS} is "
            f"{labels.shape}, not uint8 (N, 32, 32, 3) and (N,). Copy or download them again."
        )
    count, left_over = divmod(len(labels), len(SEVERITIES))
    if left_over:
        raise InputError(
            f"{filename} in {path} has {len(labels)} images, which are not five severities of "
            "equal size. Copy or download it again."
        )
    level, wanted = slice((severity - 1) * count, severity * count), rows(count)
    return Part(np.array(images[level][wanted]), np.array(labels[level][wanted], np.int64))


def _map_array(place: _Place) -> np.ndarray:
    with reporting_damage(place.path), place.path.open("rb") as file:
        file.seek(place.offset)
        shape, fortran, dtype = read_npy_header(file)
        if dtype.kind not in "iu":
            raise ValueError(f"it holds {dtype}, not integers")
        check_size(place.path, math.prod(shape) * dtype.itemsize)
        return np.memmap(file, dtype, "r", file.tell(), shape, "F" if fortran else "C")
