"""Recognises a published data set from its path, without ever listing a large folder."""

import contextlib
import functools
import itertools
import tarfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from uqjax.data.published import cifar, cifar_c, class_names, idx, prepared, svhn, tfds
from uqjax.data.published.damage import reporting_damage
from uqjax.data.stored import Stored, in_one_piece
from uqjax.errors import InputError

# Folders, archives and files that only CIFAR's pickled version has.
_PICKLED = (
    *("cifar-10-batches-py", "cifar-10-python.tar.gz", "data_batch_1", "test_batch"),
    *("cifar-100-python", "cifar-100-python.tar.gz"),
)


def open_published(path: Path) -> Stored | None:
    """Opens a prepared TFDS folder, a folder of original files or one such file.

    It returns None for any other path.
    """
    path = path.expanduser().absolute()
    with reporting_damage(path):
        if path.is_dir():
            return _open_folder(path)
        return _open_file(path) if path.is_file() else None


def _open_folder(folder: Path) -> Stored | None:
    name = str(folder)
    if prepared.is_version(folder):
        return tfds.open_version(name, folder)
    found = _find_originals(folder)
    if len(found) > 1:
        raise prepared.several_sets(folder, ", ".join(found), next(iter(found)))
    if found:
        return found.popitem()[1]()
    if folder.name == "cifar10_corrupted" and (stored := cifar_c.open_prepared(name, folder)):
        return stored
    if version := prepared.find(folder):
        return tfds.open_version(name, version)
    # The unpacked CIFAR-100 is three files with ordinary names.
    if all((folder / file).is_file() for file in ("meta", "train", "test")) or any(
        (folder / entry).is_file() or (entry.startswith("cifar") and (folder / entry).is_dir())
        for entry in _PICKLED
    ):
        raise _pickle_error(folder)
    return None


def _find_originals(folder: Path) -> dict[str, Callable[[], Stored]]:
    """Returns a function that opens each set whose original files are in `folder`."""
    name = str(folder)
    found: dict[str, Callable[[], Stored]] = {}
    for key, edition in cifar.EDITIONS.items():
        if path := edition.archive.locate(folder):
            found[key] = functools.partial(cifar.open_local, name, edition, path)
    if mats := {s: folder / file for s, file in svhn.FILES.items() if (folder / file).is_file()}:
        found["svhn"] = functools.partial(_open_svhn, name, mats)
    if images := _idx_images(folder):
        found[idx.identify(folder) or "mnist"] = functools.partial(_open_idx, name, folder, images)
    if path := cifar_c.ARCHIVE.locate(folder):
        found["cifar10_c"] = functools.partial(cifar_c.open_local, name, path)
    return found


def _open_file(path: Path) -> Stored | None:
    name = str(path)
    if mats := {split: path for split, file in svhn.FILES.items() if file == path.name}:
        return _open_svhn(name, mats)
    for split, (images, _) in idx.FILES.items():
        if path.name in idx.spellings(images):
            return _open_idx(name, path.parent, {split: path})
    if path.name in _PICKLED:
        raise _pickle_error(path)
    if not path.name.lower().endswith((".tar", ".tar.gz", ".tgz")):
        return None
    names = {path.name, *_first_members(path)}
    if names.intersection(_PICKLED):
        raise _pickle_error(path)
    for edition in cifar.EDITIONS.values():
        if edition.archive.has_any(names):
            return cifar.open_local(name, edition, path)
    if cifar_c.ARCHIVE.has_any(names):
        return cifar_c.open_local(name, path)
    return None


def _first_members(path: Path) -> list[str]:
    """Lists the names at the start of a tar file, which identify it even if it is renamed."""
    names: list[str] = []
    failures = (OSError, EOFError, tarfile.TarError, zlib.error)
    with contextlib.suppress(*failures), tarfile.open(path) as archive:
        for member in itertools.islice(archive, 8):
            names += PurePosixPath(member.name).parts
            if member.size > 2**20:  # Reaching the next member would unpack this one.
                break
    return names


def _open_svhn(name: str, mats: dict[str, Path]) -> Stored:
    splits = {split: functools.partial(svhn.read, path) for split, path in mats.items()}
    return Stored(name, splits, class_names.DIGITS)


def _idx_images(folder: Path) -> dict[str, Path]:
    return {s: path for s, (file, _) in idx.FILES.items() if (path := idx.locate(folder, file))}


def _open_idx(name: str, folder: Path, images: dict[str, Path]) -> Stored:
    labels = {split: idx.locate(folder, idx.FILES[split][1]) for split in images}
    splits = {s: in_one_piece(functools.partial(idx.read, images[s], labels[s])) for s in images}
    return Stored(name, splits, class_names.BY_SET.get(idx.identify(folder) or ""))


def _pickle_error(path: Path) -> InputError:
    return InputError(
        f"{path} is CIFAR's python version, a pickle, which is never loaded because it can run "
        "code. Use the binary version: the names cifar10 and cifar100 download it."
    )
