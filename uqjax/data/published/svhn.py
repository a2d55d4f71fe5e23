"""Reads the .mat files of SVHN's cropped digits."""

import math
from pathlib import Path

import numpy as np

from uqjax.data.published.damage import check_size, reporting_damage
from uqjax.data.stored import Part, Rows
from uqjax.errors import InputError

FILES = {split: f"{split}_32x32.mat" for split in ("train", "test", "extra")}


def read(path: Path, rows: Rows) -> Part:
    import scipy.io

    # SciPy reports damage in many ways.
    failures = (scipy.io.matlab.MatReadError, IndexError, NotImplementedError, TypeError)
    with reporting_damage(path, *failures), path.open("rb") as file:
        _check_headers(path, scipy.io.whosmat(file))
        arrays = scipy.io.loadmat(file, variable_names=("X", "y"))
        labels = arrays["y"].ravel()
        if not np.isin(labels, range(11)).all():
            raise ValueError("it has labels other than 1 to 10")
    wanted = rows(len(labels))
    images = np.moveaxis(arrays["X"][..., wanted], -1, 0)
    # Digit 0 is labelled 10.
    return Part(np.ascontiguousarray(images), labels[wanted].astype(np.int64) % 10)


def _check_headers(path: Path, headers: list[tuple[str, tuple[int, ...], str]]) -> None:
    match {name: (shape, kind) for name, shape, kind in headers}:
        case {"X": ((_, _, _, count) as shape, "uint8"), "y": (labels, _)}:
            check_size(path, math.prod(shape))
            if math.prod(labels) == count:
                return
    held = ", ".join(f"{name} ({kind}, {shape})" for name, shape, kind in headers)
    raise InputError(
        f"{path} holds {held or 'nothing'}, but SVHN has X (uint8, (32, 32, 3, N)) and y with N "
        "labels. It may be cut off: copy or download it again."
    )
