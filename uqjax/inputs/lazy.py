"""Images that are decoded and resized only when they are needed."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from uqjax.errors import InputError
from uqjax.inputs import decoding
from uqjax.inputs.layout import Layout
from uqjax.machine.progress import Progress
from uqjax.machine.threads import CORES, in_threads
from uqjax.resources import within_memory

MAX_BYTES = within_memory(16 * 2**30)
STREAM_BYTES = within_memory(2 * 2**30, share=0.2)
_IMAGES_PER_UPDATE = 256
_IMAGES_TO_INSPECT, _SAMPLE_SIZE = 256, 1000
_LARGEST_DEFAULT_SIDE = 224


@dataclasses.dataclass(frozen=True)
class EncodedImages:
    """Image files or records, not yet decoded. `read(i)` may be called from several threads."""

    names: Sequence[str]
    read: Callable[[int], bytes]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: Any) -> "EncodedImages":
        rows = np.arange(len(self))[rows].tolist()
        return EncodedImages([self.names[row] for row in rows], lambda i: self.read(rows[i]))


@dataclasses.dataclass(frozen=True)
class LazyImages:
    """Stands for an array `[N, *layout.shape]`. Indexing it with rows makes those images.

    With `in_unit_range`, 8-bit pixels become floats from 0 to 1.
    """

    source: EncodedImages | np.ndarray
    layout: Layout
    in_unit_range: bool = False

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
        stored = getattr(self.source, "dtype", np.uint8)
        return np.dtype(np.float32 if self.in_unit_range else stored)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, rows: Any) -> np.ndarray:
        rows = np.asarray(range(len(self))[rows] if isinstance(rows, slice) else rows)
        made = np.stack(list(in_threads(self.image, rows.flat)))  # Pillow releases the GIL.
        return made.reshape(*rows.shape, *self.layout.shape)

    def image(self, row: int) -> np.ndarray:
        image = _with_original(self.source, row, lambda x: decoding.conform(x, self.layout))
        return image / np.float32(255) if self.in_unit_range else image

    def stored_bytes(self) -> Iterator[np.ndarray]:
        """Yields the bytes that identify the images: a whole array, or a sample of the files."""
        if isinstance(self.source, np.ndarray):
            yield self.source
        else:
            yield np.array(len(self))
            for content in in_threads(self.source.read, spread_rows(len(self))):
                yield np.frombuffer(content, np.uint8)


Inputs = np.ndarray | LazyImages


def original(source: EncodedImages | np.ndarray, row: int) -> np.ndarray:
    """Returns one image at its stored size."""
    return _with_original(source, row, np.asarray)


def _with_original(
    source: EncodedImages | np.ndarray, row: int, function: Callable[[np.ndarray], Any]
) -> Any:
    """Applies `function` to a decoded image. Any number of threads read, but few decode."""
    if isinstance(source, np.ndarray):
        return function(source[row])
    content = source.read(row)
    with CORES:
        return function(decoding.decode(content, source.names[row]))


def spread_rows(total: int, most: int = _SAMPLE_SIZE) -> np.ndarray:
    """Returns at most `most` evenly spaced rows among `total`."""
    return np.unique(np.linspace(0, total - 1, min(total, most)).round().astype(int))


def subset(inputs: Inputs, rows: np.ndarray) -> Inputs:
    if isinstance(inputs, LazyImages):
        return dataclasses.replace(inputs, source=inputs.source[rows])
    return inputs[rows]


def in_memory(inputs: Inputs) -> np.ndarray:
    """Returns the inputs as an array, decoding all images if they are lazy."""
    if isinstance(inputs, np.ndarray):
        return inputs
    if inputs.nbytes > MAX_BYTES:
        raise InputError(
            f"{len(inputs):,} images of {inputs.shape[1]} x {inputs.shape[2]} pixels take "
            f"{inputs.nbytes / 2**30:.1f} GiB, and the limit is {MAX_BYTES / 2**30:.3g} GiB. "
            "Use a smaller image_size, or stream them."
        )
    array = np.empty(inputs.shape, inputs.dtype)
    for rows, piece in _decoded_pieces(inputs):
        array[rows] = piece
    return array


def check_decodes(inputs: Inputs) -> None:
    """Decodes every image, to find a damaged one early. It skips a set too large to hold."""
    if isinstance(inputs, LazyImages) and inputs.nbytes <= STREAM_BYTES:
        for _ in _decoded_pieces(inputs):
            pass


def _decoded_pieces(inputs: LazyImages) -> Iterator[tuple[slice, np.ndarray]]:
    with Progress("reading images", len(inputs)) as bar:
        for start in range(0, len(inputs), _IMAGES_PER_UPDATE):
            yield (rows := slice(start, start + _IMAGES_PER_UPDATE)), inputs[rows]
            bar.update(min(rows.stop, len(inputs)))


def natural_layout(source: EncodedImages) -> Layout:
    """Chooses a layout from a sample of the images.

    Images that share one small size keep it, and others become squares.
    """

    def describe(image: np.ndarray) -> tuple[tuple[int, ...], bool, int]:
        brightest = int(image.max()) if image.dtype == np.uint16 else 0
        return image.shape[:2], bool((image != image[..., :1]).any()), brightest

    rows = spread_rows(len(source), _IMAGES_TO_INSPECT)
    described = in_threads(lambda row: _with_original(source, row, describe), rows)
    sizes, colours, peaks = zip(*described, strict=True)
    colour, brightest = any(colours), max(peaks)
    side = int(np.median(np.min(sizes, axis=1)))
    if len(set(sizes)) > 1 or side > _LARGEST_DEFAULT_SIDE:
        sizes = ((min(side, _LARGEST_DEFAULT_SIDE),) * 2,)
    # Scanners and cameras put 8, 10, 12 or 14 bits into 16-bit files.
    depth = next((bits for bits in (8, 10, 12, 14) if 0 < brightest < 2**bits), None)
    return Layout((*sizes[0], 3 if colour else 1), kind="image", bit_depth=depth)
