"""Opens a data set by name, from a prepared TFDS folder, original files or a download."""

import dataclasses
import functools
import os
import re
from collections.abc import Callable
from pathlib import Path

from uqjax.data.labels import numbered_classes
from uqjax.data.published import cifar, cifar_c, class_names, download, idx, prepared, svhn, tfds
from uqjax.data.stored import Part, Rows, Stored, in_one_piece
from uqjax.errors import InputError
from uqjax.storage.buckets import as_path

NAMES = ("cifar10", "cifar100", "svhn", "mnist", "fashion_mnist", "cifar10_c")

_IN_TFDS = {"svhn": "svhn_cropped", "cifar10_c": "cifar10_corrupted"}
# Where torchvision and others put the original files, below a data directory.
_OTHER_FOLDERS = {
    "svhn": ("SVHN",),
    "mnist": ("MNIST/raw",),
    "fashion_mnist": ("fashion-mnist", "FashionMNIST/raw"),
}
SYSTEM_FOLDERS = {"fashion_mnist": (Path("/usr/share/datasets/fashion-mnist"),)}

_TFDS_NAME = re.compile(r"(?P<folder>(?P<set>\w+)(/\w[\w.+=-]*)?)(:(?P<version>[\d.*]+))?")


def data_directory(given: str | Path | None) -> Path:
    return as_path(given or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")


def folder_names(name: str) -> list[str]:
    """Lists the folders below a data directory that may hold the set."""
    if name in NAMES:
        return list(dict.fromkeys([_IN_TFDS.get(name, name), name, *_OTHER_FOLDERS.get(name, ())]))
    return [parts["folder"]] if (parts := _TFDS_NAME.fullmatch(name)) else []


def open_named(name: str, data_dir: Path | None) -> Stored | None:
    """Opens one of `NAMES` or a prepared TFDS set. It returns None for an unknown name."""
    root = data_directory(data_dir)
    if name in NAMES:
        return _open_prepared(name, root) or _open_originals(name, root)
    if not (parts := _TFDS_NAME.fullmatch(name)):
        return None
    if version := prepared.find(root / parts["folder"], parts["version"] or "*"):
        return tfds.open_version(name, version)
    if tfds.in_catalogue(parts["set"]):
        raise InputError(
            f"The TFDS data set {name} is not prepared in {root}. If it is elsewhere, give "
            "--data_dir. Preparing it needs TensorFlow: run pip install tensorflow, then "
            f'python -c "import tensorflow_datasets as tfds; '
            f'tfds.builder({name!r}, data_dir={str(root)!r}).download_and_prepare()"'
        )
    return None


def _open_prepared(name: str, root: Path) -> Stored | None:
    folder = root / _IN_TFDS.get(name, name)
    if name == "cifar10_c":
        return cifar_c.open_prepared(name, folder)
    if not (version := prepared.newest(folder)):
        return None
    stored = tfds.open_version(name, version)
    # A folder copied without its label.labels.txt has only numbers for names.
    if stored.classes == numbered_classes(len(class_names.BY_SET[name])):
        return dataclasses.replace(stored, classes=class_names.BY_SET[name])
    return stored


def _open_originals(name: str, root: Path) -> Stored:
    below = (root / folder for folder in (name, *_OTHER_FOLDERS.get(name, ())))
    folders = [*below, root, *SYSTEM_FOLDERS.get(name, ())]
    fetch = functools.partial(download.fetch, _IN_TFDS.get(name, name), by_hand=root / name)

    def first(locate: Callable[[Path], Path | None]) -> Path | None:
        return next(filter(None, map(locate, folders)), None)

    if edition := cifar.EDITIONS.get(name):
        if path := first(edition.archive.locate):
            return cifar.open_local(name, edition, path)
        return cifar.open_remote(name, edition, fetch)
    if name == "cifar10_c":
        path = first(cifar_c.ARCHIVE.locate)
        return cifar_c.open_local(name, path) if path else cifar_c.open_remote(name, fetch)
    if name == "svhn":
        return _local_or_remote_svhn(folders, fetch)
    return _local_or_remote_idx(name, folders, root, fetch)


def _local_or_remote_svhn(folders: list[Path], fetch: Callable[[str], Path]) -> Stored:
    def read(filename: str, rows: Rows) -> Part:
        local = (folder / filename for folder in folders)
        return svhn.read(next(filter(Path.is_file, local), None) or fetch(filename), rows)

    splits = {split: functools.partial(read, filename) for split, filename in svhn.FILES.items()}
    return Stored("svhn", splits, class_names.DIGITS)


def _local_or_remote_idx(
    name: str, folders: list[Path], root: Path, fetch: Callable[[str], Path]
) -> Stored:
    def read(*filenames: str) -> Part:
        for folder in folders:
            paths = [idx.locate(folder, filename) for filename in filenames]
            # Half a pair could be another set's, unless its folder is named after this one.
            found = all(paths) if folder == root else any(paths)
            if found and idx.identify(folder) in (name, None):
                return idx.read(*(p or fetch(f) for p, f in zip(paths, filenames, strict=True)))
        return idx.read(*map(fetch, filenames))

    splits = {s: in_one_piece(functools.partial(read, *files)) for s, files in idx.FILES.items()}
    return Stored(name, splits, class_names.BY_SET[name])
