"""Reads the binary versions of CIFAR-10 and CIFAR-100, unpacked or straight from the archive."""

import dataclasses
import functools
import tarfile
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath

import numpy as np

from uqjax.data.published import class_names
from uqjax.data.published.damage import check_size, reading
from uqjax.data.stored import Part, Rows, Stored
from uqjax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Layout:
    archive: str
    folder: str
    batches: Mapping[str, tuple[str, ...]]
    names_file: str
    # A record's last label byte is its class. CIFAR-100 puts the superclass before it.
    label_bytes: int
    classes: tuple[str, ...]

    @property
    def files(self) -> set[str]:
        return {self.names_file}.union(*self.batches.values())


LAYOUTS = {
    "cifar10": Layout(
        "cifar-10-binary.tar.gz",
        "cifar-10-batches-bin",
        {"train": tuple(f"data_batch_{i}.bin" for i in range(1, 6)), "test": ("test_batch.bin",)},
        "batches.meta.txt",
        1,
        class_names.CIFAR10,
    ),
    "cifar100": Layout(
        "cifar-100-binary.tar.gz",
        "cifar-100-binary",
        {"train": ("train.bin",), "test": ("test.bin",)},
        "fine_label_names.txt",
        2,
        class_names.CIFAR100,
    ),
}


def locate(layout: Layout, folder: Path) -> Path | None:
    """The folder of batches, or else the archive, that `folder` is or holds."""
    for unpacked in (folder, folder / layout.folder):
        if any((unpacked / name).is_file() for name in layout.files):
            return unpacked
    return folder / layout.archive if (folder / layout.archive).is_file() else None


def open_local(name: str, layout: Layout, path: Path) -> Stored:
    """The splits that `path` has, under the class names that it gives."""
    files = _files(layout, path)
    classes = layout.classes
    if layout.names_file in files:
        lines = files[layout.names_file]().decode(errors="replace").splitlines()
        classes = tuple(filter(None, map(str.strip, lines))) or classes
    splits = {
        split: functools.partial(_read, layout, split, lambda: (path, files))
        for split, batches in layout.batches.items()
        if not files.keys().isdisjoint(batches)
    }
    if not splits:
        raise InputError(f"{path} has no CIFAR batches. Copy or download {layout.archive} again.")
    return Stored(name, splits, classes)


def open_remote(name: str, layout: Layout, fetch: Callable[[str], Path]) -> Stored:
    @functools.cache
    def source() -> tuple[Path, _Files]:
        path = fetch(layout.archive)
        return path, _files(layout, path)

    splits = {split: functools.partial(_read, layout, split, source) for split in layout.batches}
    return Stored(name, splits, layout.classes)


_Files = Mapping[str, Callable[[], bytes]]


def _files(layout: Layout, path: Path) -> _Files:
    if path.is_dir():
        present = [name for name in layout.files if (path / name).is_file()]
        check_size(path, sum((path / name).stat().st_size for name in present))
        return {name: functools.partial(_read_file, path / name) for name in present}
    return {name: data.__bytes__ for name, data in _read_archive(layout, path).items()}


def _read_file(path: Path) -> bytes:
    with reading(path):
        return path.read_bytes()


def _read_archive(layout: Layout, path: Path) -> dict[str, bytes]:
    """One pass for all splits, since gzip cannot seek."""
    files = {}
    with reading(path), tarfile.open(path) as archive:
        for member in archive:
            check_size(path, member.offset_data + member.size)
            name = PurePosixPath(member.name).name
            if name in layout.files and member.isfile() and (file := archive.extractfile(member)):
                files[name] = file.read()
        # gzip compares its checksum only at the end, which tar stops short of.
        while archive.fileobj.read(2**20):
            check_size(path, archive.fileobj.tell())
    return files


def _read(
    layout: Layout, split: str, source: Callable[[], tuple[Path, _Files]], rows: Rows
) -> Part:
    path, files = source()
    width = layout.label_bytes + 3 * 32 * 32
    batches = []
    for name in layout.batches[split]:
        if name not in files:
            raise InputError(f"{path} lacks {name}. Copy or download {layout.archive} again.")
        with reading(path / name):
            if not (data := files[name]()) or len(data) % width:
                raise ValueError(f"it does not hold whole records of {width} bytes")
        batches.append(np.frombuffer(data, np.uint8).reshape(-1, width))
    records = np.concatenate(batches)
    records = records[rows(len(records))]
    images = records[:, layout.label_bytes :].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return Part(np.ascontiguousarray(images), records[:, layout.label_bytes - 1].astype(np.int64))
