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
    splits: dict[str, list[tuple[File, list[File]]]] = collections.defaultdict(list)
    for key, own in images.items():
        split = next(filter(None, map(split_in, key[0])), "all")
        splits[split] += [(image, masks.get(key, [])) for image in own]
    if needs_targets and len(splits) > 1:
        splits.pop("all", None)

    def read(split: str) -> Part:
        pairs = splits[split] if needs_targets else sorted(splits[split])
        if needs_targets and split != "all":  # So that a slice has every kind of scene.
            pairs = [pairs[i] for i in fixed_shuffle(len(pairs))]
        names = np.array(["/".join(image) for image, _ in pairs])
        if not (needs_targets and any(found for _, found in pairs)):
            return Part(_encoded(root, [image for image, _ in pairs]), None, names)
        for image, found in pairs:
            if len(found) != 1:
                count = sum(len(each) != 1 for _, each in pairs)
                cause = f"the masks {' and '.join(map('/'.join, found))}" if found else "no mask"
                raise InputError(
                    f"{root.joinpath(*image)} has {cause}. {count:,} of the {len(pairs):,} images "
                    "lack a single mask of their own name; add those, or remove the images."
                )
        sides = [image for image, _ in pairs], [found[0] for _, found in pairs]
        return Part(_encoded(root, sides[0]), _encoded(root, sides[1]), names)

    if list(splits) == ["train"]:
        splits = {"all": splits["train"]}
    if not needs_targets:
        splits["all"] = [pair for pairs in splits.values() for pair in pairs]
    lines = read_text(path, None).splitlines() if (path := root / CLASS_LIST).is_file() else []
    return Stored(
        str(root),
        {split: in_one_piece(functools.partial(read, split)) for split in splits},
        tuple(filter(None, map(str.strip, lines))) or None,
        task="segmentation",
        unlabelled=frozenset(s for s, pairs in splits.items() if not any(m for _, m in pairs)),
        labels_from=f"the masks in {root.name}",
    )


def _by_name(files: list[File], folders: set[str]) -> dict[tuple[File, str], list[File]]:
    """Lists the files below such folders, by their other folders and their name without suffix."""
    found = collections.defaultdict(list)
    for file in files:
        *above, name = (unicodedata.normalize("NFC", part).casefold() for part in file)
        roles = [folder for folder in above if folder in _IMAGES | _MASKS]
        if roles and roles[-1] in folders:
            others = tuple(folder for folder in above if folder not in roles)
            found[others, name.rpartition(".")[0]].append(file)
    return found


def _encoded(root: Path, files: list[File]) -> EncodedImages:
    paths = [root.joinpath(*file) for file in files]
    return EncodedImages(list(map(str, paths)), lambda row: read_file(paths[row]))
