"""Which images to compare: the pairs of a labelled set, or those that LFW's `pairs.txt` lists."""

import collections
import math
import re
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from uqjax.errors import InputError
from uqjax.storage.text import folded, read_text

MAX_PAIRS = 1_000_000


class Pairs(NamedTuple):
    """Rows `[P]` of the two images of each pair, and whether they show one person."""

    left: np.ndarray
    right: np.ndarray
    genuine: np.ndarray

    def take(self, rows: np.ndarray) -> "Pairs":
        return Pairs(*(column[rows] for column in self))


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
    # Sorted by person, an image's later partners are two ranges: that person's, and the rest.
    order = np.argsort(labels, kind="stable")
    person_ends = np.searchsorted(labels[order], labels[order], side="right")
    random = np.random.default_rng(seed)
    genuine = _sample_ranges(np.arange(len(labels)) + 1, person_ends, limit, random)
    impostor = _sample_ranges(person_ends, len(labels), limit, random)
    left, right = order[np.concatenate([genuine, impostor], axis=1)]
    return Pairs(left, right, np.arange(len(left)) < genuine.shape[1])


def _sample_ranges(
    starts: np.ndarray, stops: np.ndarray | int, limit: int, random: np.random.Generator
) -> np.ndarray:
    """At most `limit` of the pairs `(i, j)` with `starts[i] <= j < stops[i]`, as `[2, P]`."""
    firsts = np.concatenate([[0], np.cumsum(stops - starts)])
    total = int(firsts[-1])
    ranks = np.sort(random.choice(total, min(total, limit), replace=False, shuffle=False))
    rows = np.searchsorted(firsts, ranks, side="right") - 1
    return np.stack([rows, starts[rows] + ranks - firsts[rows]])


def read_pairs(path: Path, encoding: str | None = None) -> list[ListedPair]:
    """Reads lines of `name i j` for one person and `name i other j` for two.

    A header, `folds count` or `count`, gives the number of pairs of each kind in each fold.
    """
    text = read_text(path, encoding)
    pairs: list[ListedPair] = []
    announced = None
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        place = f"line {number} of {path}"
        # A name may hold a comma or a space, if another mark divides the cells.
        delimiter = next(
            (m for m in ("\t", ";", ",") if line.count(m) > 1 or re.fullmatch(rf"\d+{m}\d+", line)),
            None,
        )
        cells = [word for cell in line.split(delimiter) if (word := cell.strip().strip('"'))]
        match cells:
            case []:
                pass
            case [first, *_] if first.startswith("#"):
                pass
            case [_] | [_, _] if not pairs and not announced and all(map(_is_count, cells)):
                announced = 2 * math.prod(map(int, cells)), place
            case [name, i, j] if _is_count(i) and _is_count(j):
                pairs.append(ListedPair((name, int(i)), (name, int(j)), place))
            case [name, i, other, j] if _is_count(i) and _is_count(j):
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


def _is_count(text: str) -> bool:
    return text.isdecimal() and len(text) < 19


def resolve_pairs(listed: Sequence[ListedPair], names: Sequence[str]) -> Pairs:
    """The pairs as rows of `names`, such as `Ann_Lee/Ann_Lee_0001.jpg` or `s1/1.pgm`.

    An image's person is its folder, and its number is the last one in its name. In LFW's pattern
    it is the four digits after the person's name, whatever follows: `Ann_Lee_0001_0.png`.
    """
    rows = collections.defaultdict(list)
    for row, path in enumerate(map(PurePath, names)):
        person = folded(path.parent.name)
        numbered = re.fullmatch(rf"{re.escape(person)}_(\d{{4}})\D.*", folded(path.stem))
        if digits := numbered or re.search(r"(\d+)\D*$", path.stem):
            rows[person, int(digits[1])].append(row)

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
