"""Which images to compare: the pairs of a labelled set, or those that LFW's `pairs.txt` lists."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from uqjax.data.table import folded
from uqjax.errors import InputError

MAX_PAIRS = 1_000_000


class Pairs(NamedTuple):
    """Rows `[P]` of the two images of each pair, and whether they show one person."""

    left: np.ndarray
    right: np.ndarray
    genuine: np.ndarray


class ListedPair(NamedTuple):
    """Each side is a person and the number of their image. `place` is for messages."""

    left: tuple[str, int]
    right: tuple[str, int]
    place: str


def labelled_pairs(labels: ArrayLike, *, limit: int = MAX_PAIRS, seed: int = 0) -> Pairs:
    """The genuine and then the impostor pairs of different images, each pair once.

    A kind with more than `limit` pairs is sampled uniformly, in memory that grows with `limit`.
    """
    labels = np.asarray(labels)
    if limit < 1:
        raise InputError(f"The limit on pairs must be at least 1, not {limit}.")
    # Sorted by person, an image's later partners are two runs: the rest of that person, and others.
    order = np.argsort(labels, kind="stable")
    person_ends = np.searchsorted(labels[order], labels[order], side="right")
    random = np.random.default_rng(seed)
    genuine = _from_runs(np.arange(len(labels)) + 1, person_ends, limit, random)
    impostor = _from_runs(person_ends, len(labels), limit, random)
    left, right = order[np.concatenate([genuine, impostor], axis=1)]
    return Pairs(left, right, np.arange(len(left)) < genuine.shape[1])


def _from_runs(
    starts: np.ndarray, stops: np.ndarray | int, limit: int, random: np.random.Generator
) -> np.ndarray:
    """At most `limit` of the pairs `(i, j)` with `starts[i] <= j < stops[i]`, as `[2, P]`."""
    firsts = np.concatenate([[0], np.cumsum(stops - starts)])
    total = int(firsts[-1])
    ranks = np.sort(random.choice(total, min(total, limit), replace=False, shuffle=False))
    rows = np.searchsorted(firsts, ranks, side="right") - 1
    return np.stack([rows, starts[rows] + ranks - firsts[rows]])


def read_pairs(path: Path) -> list[ListedPair]:
    """Lines of `name i j` for one person and `name i other j` for two.

    A header, `folds count` or `count`, gives the number of pairs of each kind in each fold.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path} ({error}). Give a text file in UTF-8.") from error
    pairs: list[ListedPair] = []
    announced = None
    for number, line in enumerate(text.split("\n"), 1):
        place = f"line {number} of {path}"
        match cells := line.split():
            case []:
                pass
            case [first, *_] if first.startswith("#"):
                pass
            case [_] | [_, _] if not pairs and not announced and "".join(cells).isdecimal():
                announced = 2 * int(np.prod(list(map(int, cells)))), place
            case [name, i, j] if (i + j).isdecimal():
                pairs.append(ListedPair((name, int(i)), (name, int(j)), place))
            case [name, i, other, j] if (i + j).isdecimal():
                pairs.append(ListedPair((name, int(i)), (other, int(j)), place))
            case _:
                raise InputError(
                    f"Cannot read {line[:80]!r} in {place}. Write 'name 1 2' for two images of "
                    "one person, or 'name 1 other 2' for two people, with tabs or spaces between."
                )
    if not pairs:
        raise InputError(f"{path} lists no pairs. Give a file like LFW's pairs.txt.")
    if announced and announced[0] != len(pairs):
        raise InputError(
            f"The header in {announced[1]} announces {announced[0]} pairs, but {len(pairs)} "
            "follow. If the file is complete, correct or remove that line."
        )
    return pairs


def resolve_pairs(listed: Sequence[ListedPair], names: Sequence[str]) -> Pairs:
    """The pairs as rows of `names`, such as `Ann_Lee/Ann_Lee_0001.jpg` or `s1/1.pgm`.

    An image's person is its folder, and its number is the one that ends its name.
    """
    rows = collections.defaultdict(list)
    for row, path in enumerate(map(PurePath, names)):
        if digits := re.search(r"\d+$", path.stem):
            rows[folded(path.parent.name), int(digits[0])].append(row)

    def find(person: str, number: int, place: str) -> int:
        found = rows[folded(person), number]
        if not found:
            raise InputError(
                f"In {place}, image {number} of {person} is not among the images. Add a file like "
                f"{person}/{person}_{number:04}.jpg, or give the pairs of this folder."
            )
        if len(found) > 1:
            raise InputError(
                f"In {place}, image {number} of {person} could be {names[found[0]]} or "
                f"{names[found[1]]}. End each of a person's file names in a number of its own."
            )
        return found[0]

    return Pairs(
        np.array([find(*pair.left, pair.place) for pair in listed], int),
        np.array([find(*pair.right, pair.place) for pair in listed], int),
        np.array([folded(pair.left[0]) == folded(pair.right[0]) for pair in listed], bool),
    )
