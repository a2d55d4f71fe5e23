"""Reads facial landmarks from a CSV file laid out like VGGFace2's `loose_landmark` files."""

import collections
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from uqjax.errors import InputError
from uqjax.storage.table_sources import read_table
from uqjax.storage.text import TextFormat, folded

_NAME_COLUMN = "NAME_ID"
_HEADER = f"{_NAME_COLUMN},P1X,P1Y,P2X,P2Y,P3X,P3Y"


def read_landmarks(path: Path, names: Sequence[str], encoding: str | None = None) -> np.ndarray:
    """Reads the x and y `[N, P, 2]` of the images with these names, such as `s1/1.pgm`.

    The column `NAME_ID` names the image, with or without its extension. The columns after it are
    x and y of each point in turn.
    """
    table = read_table(path, [_NAME_COLUMN], TextFormat(encoding=encoding))
    key = table.column(_NAME_COLUMN)
    headings = list(map(folded, table.names[key + 1 :]))
    axes = ("x", "y") * (len(headings) // 2)
    if len(axes) < 6 or len(axes) < len(headings) or not all(map(str.count, headings, axes)):
        raise InputError(
            f"After {_NAME_COLUMN}, {path} must have x and y of 3 or more points in turn, and "
            f"nothing else. Write its header like {_HEADER}."
        )
    points = np.column_stack([table.numbers(i) for i in range(key + 1, len(table.names))])

    rows = collections.defaultdict(list)
    texts, codes = table.texts(key)
    for row, code in enumerate(codes):
        rows[_normalised(texts[code])].append(row)

    def find(name: str) -> np.ndarray:
        found = rows[_normalised(name)] or rows[_normalised(name).removesuffix(_extension(name))]
        if not found:
            raise InputError(f"{path} has no landmarks for {name}. Add a row with that name.")
        if (points[found] != points[found[0]]).any():
            lines = ", ".join(str(table.rows[row]) for row in found)
            raise InputError(f"Rows {lines} of {path} disagree about {name}. Keep one of them.")
        return points[found[0]]

    return np.array(list(map(find, names))).reshape(len(names), len(axes) // 2, 2)


def _normalised(name: str) -> str:
    return folded(name).replace("\\", "/").removeprefix("./")


def _extension(name: str) -> str:
    return PurePosixPath(_normalised(name)).suffix
