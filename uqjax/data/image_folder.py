"""Folders of images: one folder per class, with or without train and test folders above."""

import collections
import functools
import os
import re
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from uqjax.data.folder_levels import File, levels_of
from uqjax.data.labels import naturally
from uqjax.data.stored import Part, Stored, fixed_shuffle, in_one_piece
from uqjax.errors import InputError
from uqjax.inputs.lazy import EncodedImages
from uqjax.storage import buckets
from uqjax.storage.files import read_file

_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm"),
)
# Images without labels are often put into one such folder.
_NO_CLASS = {"images", "imgs", "img", "test", "unknown", "unlabeled", "unlabelled"}
_SYSTEM_FILES = {"__macosx", "@eadir", "thumbs.db", "desktop.ini", "icon\r"}


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def open_images(path: Path, classes: str | None = None, listed: list[File] | None = None) -> Stored:
    """Opens a folder or a single image. The split `all` has every image, sorted by name.

    `listed` are the files below the folder, if they are known already.
    """
    root = path if path.is_dir() else path.parent
    files: list[File] = find_images(path, listed, warns=True) if path.is_dir() else [(path.name,)]
    if not files:
        raise InputError(f"There are no images in {path}. These are read: {' '.join(_SUFFIXES)}.")
    levels = levels_of(files)
    # macOS stores accents decomposed.
    label = collections.defaultdict(str) | {
        file: unicodedata.normalize("NFC", file[len(above)])
        for own, above in levels.values()
        for file in own
        if len(file) > len(above) + 1
    }
    groups = {"all": files} | {name: level.files for name, level in levels.items()}
    if classes is not None:
        chosen = _choose_classes(sorted(set(label.values()), key=naturally), classes)
        groups = {name: [f for f in group if label[f] in chosen] for name, group in groups.items()}
        groups = {name: group for name, group in groups.items() if group}
    for name, group in groups.items():
        if name != "all":  # So that a slice of a split has every class.
            groups[name] = [group[i] for i in fixed_shuffle(len(group))]

    def read(group: list[File]) -> Part:
        names, labels = np.array(["/".join(f) for f in group]), np.array([label[f] for f in group])
        images = EncodedImages(
            [f"{root}/{n}" for n in names], lambda row: read_file(root / names[row])
        )
        return Part(images, labels if any(labels) else None, names)

    splits = {name: in_one_piece(functools.partial(read, group)) for name, group in groups.items()}
    found = {name: {label[file] for file in level.files} - {""} for name, level in levels.items()}
    main = "train" if "train" in levels else next(iter(levels))
    unlabelled = frozenset(
        name for name, own in found.items() if {x.lower() for x in own} <= _NO_CLASS - found[main]
    )
    where = "/".join((root.name, *levels[main].above))
    source = f"the folders in {where}" if len(found[main]) > 1 else ""
    return Stored(str(path), splits, unlabelled=unlabelled, labels_from=source)


def find_images(root: Path, listed: list[File] | None = None, *, warns: bool = False) -> list[File]:
    """Lists the images below `root`, each as the parts of its relative path."""
    images: list[File] = []
    others: list[File] = []
    for file in files_below(root) if listed is None else listed:
        (images if is_image_name(file[-1]) else others).append(file)
    # A README or a licence in a folder above all the images needs no warning, nor does a table.
    shallowest = min(map(len, images), default=0)
    strays = [file for file in others if len(file) >= shallowest and not file[-1].endswith(".csv")]
    if warns and images and strays:
        warnings.warn(
            f"Passing over {len(strays)} files in {root} that are not of a known image type, "
            f"such as {'/'.join(min(strays))}.",
            stacklevel=2,
        )
    return sorted(images, key=lambda parts: tuple(map(naturally, parts)))


def files_below(root: Path) -> Iterator[File]:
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
