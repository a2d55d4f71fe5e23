"""Reads LFW, and divides its people between training, setting a threshold and testing."""

import collections
import io
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
from PIL import Image

from uqjax import InputError
from uqjax.faces.pairs import read_pairs
from uqjax.faces.people import Faces
from uqjax.storage.text import folded

_FOLDS = 10
# The published images are loose crops of this side, with the face in the central half.
_PUBLISHED_SIDE = 250
# A few people have hundreds of images, and would otherwise make most of the pairs.
_FOR_THRESHOLD, _FOR_TEST = 2, 5


class People(NamedTuple):
    """Three groups that share no person. `training` has those with the most images first."""

    training: list[Faces]
    threshold: Faces
    test: Faces


def divide(dataset: Path, pairs: Path, side: int) -> People:
    """The people of the ninth fold of `pairs` set the threshold, and the tenth's are tested."""
    listed = read_pairs(pairs)
    if len(listed) % _FOLDS:
        raise InputError(f"{pairs} does not divide into {_FOLDS} folds. Give LFW's pairs.txt.")
    size = len(listed) // _FOLDS
    ninth, tenth = (
        {folded(person) for pair in fold for person, _ in (pair.left, pair.right)}
        for fold in (listed[-2 * size : -size], listed[-size:])
    )
    if shared := ninth & tenth:
        raise InputError(
            f"{min(shared)} is in both of the last two folds of {pairs}. Give LFW's pairs.txt."
        )
    albums = _albums(dataset, side)
    if missing := (ninth | tenth) - albums.keys():
        raise InputError(
            f"{dataset} has no image of {min(missing)}, whom {pairs} lists. Give the whole of LFW, "
            "with files named like Ann_Lee/Ann_Lee_0001.jpg."
        )

    def faces(people: set[str], most: int | None = None) -> Faces:
        rows = [(p, *entry) for p in sorted(people) for entry in sorted(albums[p].items())[:most]]
        labels, names, images = map(np.array, zip(*rows, strict=True))
        return Faces(dataset.name, images, names, labels)

    others = [p for p in albums.keys() - ninth - tenth if len(albums[p]) > 1]
    others.sort(key=lambda person: (-len(albums[person]), person))
    training = [faces({person}) for person in others]
    return People(training, faces(ninth, _FOR_THRESHOLD), faces(tenth, _FOR_TEST))


def _albums(dataset: Path, side: int) -> dict[str, dict[str, np.ndarray]]:
    """Returns each person's images by file name, in RGB and cut to the face."""
    albums: dict[str, dict[str, np.ndarray]] = collections.defaultdict(dict)
    for path, content in _files(dataset):
        try:
            image = Image.open(io.BytesIO(content)).convert("RGB")
        except OSError as error:
            raise InputError(f"{path} in {dataset} is a damaged image. Replace it.") from error
        margin = _PUBLISHED_SIDE / 4 if image.size == (_PUBLISHED_SIDE,) * 2 else 0
        box = (margin, margin, image.width - margin, image.height - margin)
        albums[folded(path.parent.name)][path.name] = np.asarray(image.resize((side,) * 2, box=box))
    return dict(albums)


def _files(dataset: Path) -> Iterator[tuple[PurePath, bytes]]:
    if dataset.is_dir():
        yield from ((path, path.read_bytes()) for path in dataset.rglob("*") if _is_face(path))
        return
    if not dataset.exists():
        raise InputError(f"There is no {dataset}. Give lfw.tgz, or the folder that it unpacks to.")
    try:
        with tarfile.open(dataset) as archive:
            for member in archive:
                if _is_face(path := PurePath(member.name)) and (
                    file := archive.extractfile(member)
                ):
                    yield path, file.read()
    except (OSError, EOFError, tarfile.TarError) as error:
        raise InputError(
            f"{dataset} is neither a folder nor a whole archive like lfw.tgz."
        ) from error


def _is_face(path: PurePath) -> bool:
    pattern = rf"{re.escape(folded(path.parent.name))}_\d{{4}}\.(jpe?g|png|pgm)"
    return bool(re.fullmatch(pattern, folded(path.name)))
