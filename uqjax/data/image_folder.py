"""Folders of images: one folder per class, with or without train and test folders above."""

import functools
import os
import re
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from uqjax.data.labels import naturally
from uqjax.data.stored import (
    SPLITS,
    Part,
    Stored,
    fixed_shuffle,
    in_one_piece,
    split_named,
)
from uqjax.errors import InputError
from uqjax.inputs.lazy import EncodedImages
from uqjax.storage import buckets
from uqjax.storage.files import read_file

_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm"),
)
_SYSTEM_FILES = {"__macosx", "@eadir", "thumbs.db", "desktop.ini", "icon\r"}


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def open_images(path: Path, classes: str | None = None) -> Stored:
    """Opens a folder or a single image. The split `all` has every image, sorted by name."""
    root = path if path.is_dir() else path.parent
    files: list[tuple[str, ...]] = _find_images(path) if path.is_dir() else [(path.name,)]
    if not files:
        raise InputError(f"There are no images in {path}. These are read: {' '.join(_SUFFIXES)}.")
    split_of_top = {top: split_named(top) for top in {file[0] for file in files if len(file) > 1}}
    # A folder `train` beside `car` and `plane` is a class.
    tops_with_folders = {split_of_top[file[0]] for file in files if len(file) > 2}
    only_splits = bool(split_of_top) and set(split_of_top.values()) <= set(SPLITS)
    has_splits = only_splits or bool({"train", "test"} & tops_with_folders)
    depth = int(has_splits)

    def label(file: tuple[str, ...]) -> str:
        # macOS stores accents decomposed.
        return unicodedata.normalize("NFC", file[depth]) if len(file) > depth + 1 else ""

    if classes is not None:
        chosen = _choose_classes(
            sorted({label(file) for file in files} - {""}, key=naturally), classes
        )
        files = [file for file in files if label(file) in chosen]

    groups = {"all": files}
    for file in files if has_splits else ():
        if len(file) > 1:
            groups.setdefault(split_of_top[file[0]], []).append(file)
    for name, group in groups.items():
        if name != "all":  # So that a slice of a split has every class.
            groups[name] = [group[i] for i in fixed_shuffle(len(group))]

    def read(group: list[tuple[str, ...]]) -> Part:
        names, labels = np.array(["/".join(file) for file in group]), np.array([*map(label, group)])
        images = EncodedImages(
            [f"{root}/{n}" for n in names], lambda row: read_file(root / names[row])
        )
        return Part(images, labels if any(labels) else None, names)

    splits = {name: in_one_piece(functools.partial(read, group)) for name, group in groups.items()}
    return Stored(str(path), splits)


def _find_images(root: Path) -> list[tuple[str, ...]]:
    """Lists the images below `root`, each as the parts of its relative path."""
    images: list[tuple[str, ...]] = []
    others: list[tuple[str, ...]] = []
    for file in _files_below(root):
        (images if is_image_name(file[-1]) else others).append(file)
    # A README or a licence in a folder above all the images needs no warning.
    shallowest = min(map(len, images), default=0)
    if strays := images and [file for file in others if len(file) >= shallowest]:
        warnings.warn(
            f"Passing over {len(strays)} files in {root} that are not of a known image type, "
            f"such as {'/'.join(min(strays))}.",
            stacklevel=2,
        )
    return sorted(images, key=lambda parts: tuple(map(naturally, parts)))


def _files_below(root: Path) -> Iterator[tuple[str, ...]]:
    if buckets.is_remote(root):
        listed = (tuple(name.split("/")) for name in buckets.list_files(root))
        yield from (file for file in listed if all(map(_is_visible, file)))
        return

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed: {error.strerror}.")

    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder)
        above = {parent.resolve() for parent in (here, *here.parents)}  # A link may point back.
        folders[:] = [f for f in folders if _is_visible(f) and (here / f).resolve() not in above]
        parts = here.relative_to(root).parts
        yield from ((*parts, name) for name in filter(_is_visible, names))


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_FILES


def _choose_classes(names: list[str], slices: str) -> set[str]:
    chosen: set[str] = set()
    for text in slices.split(","):
        if not (match := re.fullmatch(r"\s*(-?\d+)?:(-?\d+)?\s*", text)):
            raise InputError(f"classes must be slices such as :100 or :10,20:, not {slices!r}.")
        start, stop = (None if bound is None else int(bound) for bound in match.groups())
        if not names[start:stop] or (stop or 0) > len(names):
            raise InputError(f"classes={slices} does not fit the {len(names)} class folders.")
        chosen.update(names[start:stop])
    return chosen
