"""Knows rows by their content, to count those that training or validation has seen before."""

import hashlib
import warnings
from collections.abc import Mapping

import numpy as np

from uqjax.inputs.lazy import Inputs, LazyImages
from uqjax.machine.progress import Progress
from uqjax.machine.threads import READERS, in_threads

_VALUES_PER_PIECE, _MOST_FILES_PER_TASK = 2**22, 64
_CONSEQUENCES = {
    ("test", "training"): "the scores may be too good",
    ("validation", "training"): "whatever is tuned or calibrated on them may not hold",
    ("test", "validation"): "whatever is tuned or calibrated may look better than it is",
}


def row_hashes(inputs: Inputs) -> np.ndarray:
    """Hashes each row's inputs to 64 bits. An image file is hashed as it is, and never decoded."""
    source = inputs.source if isinstance(inputs, LazyImages) else inputs
    if isinstance(source, np.ndarray):
        pieces = np.array_split(source, min(len(source), max(1, source.size // _VALUES_PER_PIECE)))
        return np.concatenate([_hash_arrays(piece) for piece in pieces])

    per_task = min(1 + len(source) // (4 * READERS), _MOST_FILES_PER_TASK)

    def hash_files(start: int) -> bytes:
        rows = range(start, min(start + per_task, len(source)))
        return b"".join(_digest(source.read(row)) for row in rows)

    digests = bytearray()
    with Progress("listing rows", len(source)) as bar:
        for each in in_threads(hash_files, range(0, len(source), per_task)):
            digests += each
            bar.update(len(digests) // 8)
    return np.frombuffer(digests, "<u8")


def count_overlap(splits: Mapping[str, np.ndarray | None]) -> dict[str, int]:
    """Counts the rows of one split that another has too, and warns of them. None is unknown."""
    counts = {}
    for (name, other), consequence in _CONSEQUENCES.items():
        if (rows := splits.get(name)) is not None and (seen := splits.get(other)) is not None:
            count = counts[f"{name}_in_{other}"] = int(np.isin(rows, seen).sum())
            whose = " of this model, or of a run behind it" * (other == "training")
            if count:
                warnings.warn(
                    f"{count:,} of the {len(rows):,} {name} rows have the same inputs as {other} "
                    f"rows{whose}, so {consequence}.",
                    stacklevel=1,
                )
    return counts


def are_files(inputs: Inputs) -> bool:
    """Whether equal rows are copies of one file, which no new data would have."""
    return isinstance(inputs, LazyImages) and not isinstance(inputs.source, np.ndarray)


def _hash_arrays(rows: np.ndarray) -> np.ndarray:
    rows = rows.reshape(len(rows), -1)
    if rows.dtype == np.uint8:
        plain = list(np.ascontiguousarray(rows))
    else:  # Pixels are the same as floats and as bytes, and adding 0 makes -0 the same as 0.
        floats = np.ascontiguousarray(rows, np.float32) + np.float32(0)
        pixels = np.nan_to_num(floats).clip(0, 255).astype(np.uint8)
        are_pixels = (pixels == floats).all(axis=1)
        plain = [p if whole else f for p, f, whole in zip(pixels, floats, are_pixels, strict=True)]
    return np.frombuffer(b"".join(_digest(row.data) for row in plain), "<u8")


def _digest(content: bytes | memoryview) -> bytes:
    return hashlib.sha256(content).digest()[:8]
