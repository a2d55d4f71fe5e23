"""Tests whether horizontal flips change the labels of a data set, as they do for digits."""

import numpy as np
from PIL import Image

from uqjax.inputs.lazy import Inputs, spread_rows

_MOST_IMAGES, _SIDE = 1000, 16
# Chance gives a higher z-score for about 1 data set in 700.
_LEAST_Z_SCORE = 3
# In photographs, a class may face one way a little more often than the other.
_LEAST_LOSS = 0.2
_LEAST_MASKS, _MOST_MASKS, _NEARLY_ALWAYS = 20, 200, 0.98


def mirror_changes_class(images: Inputs, labels: np.ndarray) -> bool:
    """Whether flipping clearly lowers the accuracy of a nearest-neighbour classifier."""
    rows = spread_rows(len(images), _MOST_IMAGES)
    batches = np.array_split(rows, 1 + len(rows) // 64)
    small = np.concatenate([_edges(images[some]) for some in batches])
    known = small.reshape(len(rows), -1)

    def is_right(queries: np.ndarray) -> np.ndarray:
        likeness = queries.reshape(known.shape) @ known.T
        np.fill_diagonal(likeness, -np.inf)
        return labels[rows][likeness.argmax(axis=1)] == labels[rows]

    plain, mirrored = is_right(small), is_right(small[:, :, ::-1])
    lost, gained = (plain & ~mirrored).sum(), (mirrored & ~plain).sum()
    by_chance = _LEAST_Z_SCORE * np.sqrt(lost + gained)  # McNemar's test.
    return bool(lost - gained > max(by_chance, _LEAST_LOSS * plain.sum()))


def mirror_swaps_classes(masks: Inputs) -> bool:
    """Whether one class nearly always lies to the left of another, as with two eyes or lanes."""
    centres = []
    for row in spread_rows(len(masks), _MOST_MASKS):
        (mask,) = masks[np.array([row])]
        columns, classes = np.nonzero(mask >= 0)[1], mask[mask >= 0]
        with np.errstate(invalid="ignore"):  # An absent class has no centre.
            centres.append(np.bincount(classes, columns, 256) / np.bincount(classes, None, 256))
    lefts = sum(each[:, None] < each for each in centres)
    both = lefts + np.transpose(lefts)
    return bool(((both >= _LEAST_MASKS) & (lefts >= _NEARLY_ALWAYS * both)).any())


def _edges(images: np.ndarray) -> np.ndarray:
    """Returns the edges of each image at a small size, alike for light on dark and the reverse."""
    large = map(Image.fromarray, images.mean(axis=-1, dtype=np.float32))
    grey = np.array([image.resize((_SIDE, _SIDE), Image.Resampling.BOX) for image in large])
    edges = np.stack([abs(np.gradient(grey, axis=axis)) for axis in (1, 2)], axis=-1)
    edges -= edges.mean(axis=(1, 2), keepdims=True)
    return edges / np.sqrt(np.square(edges).sum(axis=(1, 2, 3), keepdims=True) + 1e-12)
