"""Folders of images beside folders of masks, such as `train/images` and `train/masks`."""

import collections
import functools
import re
import unicodedata
from pathlib import Path

import numpy as np

from uqjax.data.folder_levels import File, split_in
from uqjax.data.image_folder import find_images
from uqjax.data.stored import Part, Stored, fixed_shuffle, in_one_piece
from uqjax.errors import InputError
from uqjax.inputs.lazy import EncodedImages
from uqjax.storage.files import read_file
from uqjax.storage.text import read_text

_IMAGES, _MASKS = {"images", "image", "imgs", "img"}, {"masks", "mask", "annotations", "labels"}
CLASS_LIST = "classes.txt"

# An image, and the masks that have its name.
_Pair = tuple[File, list[File]]


def open_mask_folder(root: Path, listed: list[File], *, needs_targets: bool) -> Stored | None:
    """Opens a folder of images and masks. It returns None for any other folder."""
    files = find_images(root, listed)
    images, masks = (_by_name(files, folders) for folders in (_IMAGES, _MASKS))
    if not (images and masks):
        return None
    # A mask's name may go on after its image's, as in 7_mask.png.
    for folder, stem in list(masks):
        if (folder, stem) not in images:
            masks[folder, re.sub(r"[-_. ][^-_. ]*$", "", stem)] += masks.pop((folder, stem))
    splits: dict[str, list[_Pair]] = collections.defaultdict(list)
    for key, own in images.items():
        split = next(filter(None, map(split_in, key[0])), "all")
        splits[split] += [(image, masks.get(key, [])) for image in own]
    if not needs_targets:
        splits["all"] = [pair for pairs in splits.values() for pair in pairs]
        readers = {split: functools.partial(_images, root, own) for split, own in splits.items()}
        return Stored(str(root), {split: in_one_piece(read) for split, read in readers.items()})
    if len(splits) > 1:
        splits.pop("all", None)
    elif "train" in splits:
        splits["all"] = splits.pop("train")
    lines = read_text(path, None).splitlines() if (path := root / CLASS_LIST).is_file() else []
    return Stored(
        str(root),
        {s: in_one_piece(functools.partial(_labelled, root, own)) for s, own in splits.items()},
        tuple(filter(None, map(str.strip, lines))) or None,
        task="segmentation",
        unlabelled=frozenset(s for s, own in splits.items() if not any(m for _, m in own)),
        labels_from=f"the masks in {root.name}",
    )


def _images(root: Path, pairs: list[_Pair]) -> Part:
    files = [image for image, _ in pairs]
    return Part(_encoded(root, files), None, np.array(list(map("/".join, files))))


def _labelled(root: Path, pairs: list[_Pair]) -> Part:
    """Returns the images with their masks. They are shuffled, so that a slice has every scene."""
    if odd := [(image, found) for image, found in pairs if len(found) != 1]:
        image, found = odd[0]
        cause = f"the masks {' and '.join(map('/'.join, found))}" if found else "no mask"
        raise InputError(
            f"{root.joinpath(*image)} has {cause}. {len(odd):,} of the {len(pairs):,} images lack "
            "a single mask of their own name; add those, or remove the images."
        )
    pairs = [pairs[i] for i in fixed_shuffle(len(pairs))]
    return _images(root, pairs)._replace(targets=_encoded(root, [found[0] for _, found in pairs]))


def _by_name(files: list[File], folders: set[str]) -> dict[tuple[File, str], list[File]]:
    """Lists the files below such folders, by their other folders and their name without suffix."""
    found = collections.defaultdict(list)
    for file in files:
        *above, name = (unicodedata.normalize("NFC", part).casefold() for part in file)
        roles = [folder for folder in above if folder in _IMAGES | _MASKS]
        if roles and folders.issuperset(roles):  # In images/mask, the mask is a class.
            others = tuple(folder for folder in above if folder not in roles)
            found[others, name.rpartition(".")[0]].append(file)
    return found


def _encoded(root: Path, files: list[File]) -> EncodedImages:
    paths = [root.joinpath(*file) for file in files]
    return EncodedImages(list(map(str, paths)), lambda row: read_file(paths[row]))
