"""Reads IDX files, the format of MNIST and Fashion-MNIST."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np

from uqjax.data.published.archives import is_gzip
from uqjax.data.published.damage import check_size, reporting_damage
from uqjax.data.stored import Part
from uqjax.errors import InputError

# The images and the labels of each split.
FILES = {
    "train": ("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"),
    "test": ("t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"),
}

# The two sets use the same file names, so only their labels tell them apart.
_FASHION_LABELS_CRC = (0x2ED6E46A, 0x242BC73F)
_MNIST_CLASS_SIZES = (
    (5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949),
    (980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009),
)


def spellings(filename: str) -> tuple[str, ...]:
    """Returns the names that a file may have: unpacked or not, with `-idx` or `.idx`."""
    dotted = filename.replace("-idx", ".idx")
    return filename.removesuffix(".gz"), dotted.removesuffix(".gz"), filename, dotted


def locate(folder: Path, filename: str) -> Path | None:
    return next(filter(Path.is_file, (folder / name for name in spellings(filename))), None)


def identify(folder: Path) -> str | None:
    """Returns `mnist` or `fashion_mnist`, if `folder` holds the published labels of either."""
    for _, filename in FILES.values():
        if path := locate(folder, filename):
            labels = _read_array(path, ndim=1)
            if zlib.crc32(labels.tobytes()) in _FASHION_LABELS_CRC:
                return "fashion_mnist"
            if tuple(np.bincount(labels)) in _MNIST_CLASS_SIZES:
                return "mnist"
    return None


def read(images_path: Path, labels_path: Path | None) -> Part:
    images = _read_array(images_path, ndim=3)[..., None]
    if labels_path is None:
        return Part(images)
    labels = _read_array(labels_path, ndim=1).astype(np.int64)
    if len(images) != len(labels):
        raise InputError(
            f"{images_path} has {len(images)} images, but {labels_path} has {len(labels)} labels. "
            "Take both files from the same data set."
        )
    return Part(images, labels)


def _read_array(path: Path, ndim: int) -> np.ndarray:
    with reporting_damage(path), path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if is_gzip(raw) else raw
        magic, sizes = file.read(4), file.read(4 * ndim)
        if magic != bytes([0, 0, 8, ndim]) or len(sizes) < 4 * ndim:
            raise ValueError(f"it lacks the IDX header of a {ndim}-dimensional array of bytes")
        shape = np.frombuffer(sizes, ">u4").tolist()
        check_size(path, math.prod(shape))
        values = np.empty(math.prod(shape), np.uint8)
        # Reading to the end also makes gzip compare its checksum.
        if file.readinto(values.data) < values.size or file.read(1):
            raise ValueError("its length is not what its header says")
        return values.reshape(shape)
