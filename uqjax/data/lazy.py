"""Images that are decoded and resized only when they are needed."""

import dataclasses
import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np

from uqjax.data import images, npz
from uqjax.data.layout import Layout
from uqjax.data.stored import EncodedImages
from uqjax.errors import InputError
from uqjax.progress import Progress

_IMAGES_PER_UPDATE = 256
_IMAGES_TO_INSPECT = 256
_LARGEST_DEFAULT_SIDE = 224


@dataclasses.dataclass(frozen=True)
class LazyImages:
    """Stands for an array `[N, *layout.shape]`. Indexing it with rows makes those images."""

    source: EncodedImages | np.ndarray
    layout: Layout

    def __len__(self) -> int:
        return len(self.source)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.layout.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return getattr(self.source, "dtype", np.dtype(np.uint8))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, rows: Any) -> np.ndarray:
        rows = range(len(self))[rows] if isinstance(rows, slice) else rows
        with ThreadPoolExecutor(os.cpu_count()) as pool:  # Pillow releases the GIL.
            return np.stack(list(pool.map(self.image, rows)))

    def image(self, row: int) -> np.ndarray:
        return images.conform(original(self.source, row), self.layout)

    def subset(self, rows: np.ndarray) -> Self:
        return dataclasses.replace(self, source=self.source[rows])

    def stored_bytes(self) -> Iterator[np.ndarray]:
        """What identifies the images, without decoding them."""
        if isinstance(self.source, np.ndarray):
            yield self.source
        else:
            yield from (np.frombuffer(self.source.read(i), np.uint8) for i in range(len(self)))


Inputs = np.ndarray | LazyImages


def original(source: EncodedImages | np.ndarray, row: int) -> np.ndarray:
    if isinstance(source, np.ndarray):
        return source[row]
    return images.decode(source.read(row), source.names[row])


def subset(inputs: Inputs, rows: np.ndarray) -> Inputs:
    return inputs.subset(rows) if isinstance(inputs, LazyImages) else inputs[rows]


def in_memory(inputs: Inputs) -> np.ndarray:
    if isinstance(inputs, np.ndarray):
        return inputs
    if inputs.nbytes > npz.MAX_BYTES:
        raise InputError(
            f"{len(inputs):,} images of {inputs.shape[1]} x {inputs.shape[2]} pixels take "
            f"{inputs.nbytes / 2**30:.1f} GiB, and the limit is {npz.MAX_BYTES // 2**30} GiB. "
            "Use a smaller image_size, or a slice of the split."
        )
    array = np.empty(inputs.shape, inputs.dtype)
    with Progress("reading images", len(array)) as bar:
        for start in range(0, len(array), _IMAGES_PER_UPDATE):
            rows = slice(start, start + _IMAGES_PER_UPDATE)
            array[rows] = inputs[rows]
            bar.update(start)
    return array


def natural_shape(source: EncodedImages) -> tuple[int, ...]:
    """The images' own size if they share a small one, and otherwise a square of a typical side."""
    sizes, colour = [], False
    for row in np.unique(np.linspace(0, len(source) - 1, _IMAGES_TO_INSPECT).astype(int)):
        image = original(source, row)
        sizes.append(image.shape[:2])
        colour = colour or bool((image != image[..., :1]).any())
    side = int(np.median(np.min(sizes, axis=1)))
    if len(set(sizes)) > 1 or side > _LARGEST_DEFAULT_SIDE:
        sizes = [(min(side, _LARGEST_DEFAULT_SIDE),) * 2]
    return *sizes[0], 3 if colour else 1
