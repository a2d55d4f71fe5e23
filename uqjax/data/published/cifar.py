"""Reads the binary versions of CIFAR-10 and CIFAR-100, unpacked or straight from the archive."""

import dataclasses
import functools
import tarfile
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath

import numpy as np

from uqjax.data.published import class_names
from uqjax.data.published.archives import Archive
from uqjax.data.published.damage import check_size, reporting_damage
from uqjax.data.stored import Part, Rows, Stored


@dataclasses.dataclass(frozen=True)
class Edition:
    """How the files of CIFAR-10 or of CIFAR-100 are named and laid out."""

    tar_file: str
    folder: str
    batches: Mapping[str, tuple[str, ...]]
    names_file: str
    # A record's last label byte is its class. CIFAR-100 puts the superclass before it.
    label_bytes: int
    classes: tuple[str, ...]

    @property
    def archive(self) -> Archive:
        return Archive(self.tar_file, self.folder, {self.names_file}.union(*self.batches.values()))


EDITIONS = {
    "cifar10": Edition(
        "cifar-10-binary.tar.gz",
        "cifar-10-batches-bin",
        {"train": tuple(f"data_batch_{i}.bin" for i in range(1, 6)), "test": ("test_batch.bin",)},
        "batches.meta.txt",
        1,
        class_names.CIFAR10,
    ),
    "cifar100": Edition(
        "cifar-100-binary.tar.gz",
        "cifar-100-binary",
        {"train": ("train.bin",), "test": ("test.bin",)},
        "fine_label_names.txt",
        2,
        class_names.CIFAR100,
    ),
}


def open_local(name: str, edition: Edition, path: Path) -> Stored:
    """Opens the splits that `path` has, with the class names that it gives."""
    files = _file_readers(edition, path)
    classes = edition.classes
    if edition.names_file in files:
        lines = files[edition.names_file]().decode(errors="replace").splitlines()
        classes = tuple(filter(None, map(str.strip, lines))) or classes
    splits = {
        split: functools.partial(_read, edition, split, lambda: (path, files))
        for split, batches in edition.batches.items()
        if not files.keys().isdisjoint(batches)
    }
    if not splits:
        raise edition.archive.incomplete(path, "has no CIFAR batches")
    return Stored(name, splits, classes)


def open_remote(name: str, edition: Edition, fetch: Callable[[str], Path]) -> Stored:
    """Offers both splits, and downloads the archive when the first one is read."""

    @functools.cache
    def source() -> tuple[Path, _FileReaders]:
        path = fetch(edition.tar_file)
        return path, _file_readers(edition, path)

    splits = {split: functools.partial(_read, edition, split, source) for split in edition.batches}
    return Stored(name, splits, edition.classes)


_FileReaders = Mapping[str, Callable[[], bytes]]


def _file_readers(edition: Edition, path: Path) -> _FileReaders:
    if path.is_dir():
        present = [name for name in edition.archive.files if (path / name).is_file()]
        check_size(path, sum((path / name).stat().st_size for name in present))
        return {name: functools.partial(_read_file, path / name) for name in present}
    return {name: data.__bytes__ for name, data in _read_archive(edition, path).items()}


def _read_file(path: Path) -> bytes:
    with reporting_damage(path):
        return path.read_bytes()


def _read_archive(edition: Edition, path: Path) -> dict[str, bytes]:
    """Reads the files of all splits in one pass, since gzip cannot seek."""
    files, wanted = {}, edition.archive.files
    with reporting_damage(path), tarfile.open(path) as archive:
        for member in archive:
            check_size(path, member.offset_data + member.size)
            name = PurePosixPath(member.name).name
            if name in wanted and member.isfile() and (file := archive.extractfile(member)):
                files[name] = file.read()
        # gzip compares its checksum only at the end, which tar stops short of.
        while archive.fileobj.read(2**20):
            check_size(path, archive.fileobj.tell())
    return files


def _read(
    edition: Edition, split: str, source: Callable[[], tuple[Path, _FileReaders]], rows: Rows
) -> Part:
    path, files = source()
    width = edition.label_bytes + 3 * 32 * 32
    batches = []
    for name in edition.batches[split]:
        if name not in files:
            raise edition.archive.incomplete(path, f"lacks {name}")
        with reporting_damage(path / name):
            if not (data := files[name]()) or len(data) % width:
                raise ValueError(f"it does not hold whole records of {width} bytes")
        batches.append(np.frombuffer(data, np.uint8).reshape(-1, width))
    records = np.concatenate(batches)
    records = records[rows(len(records))]
    images = records[:, edition.label_bytes :].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return Part(np.ascontiguousarray(images), records[:, edition.label_bytes - 1].astype(np.int64))
