"""Goes through samples a block of rows at a time, so that memory does not grow with them."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

# The values in one block. A few arrays of this size fit into a processor's cache.
BLOCK_VALUES = 2**20
# Fewer rows are padded to this many, so that small sets share one compiled program.
_LEAST_ROWS = 512


@dataclasses.dataclass(frozen=True)
class LazySamples:
    """Float32 samples `[S, N, C]` that are read on demand. `read` returns a range of rows."""

    shape: tuple[int, ...]
    read: Callable[[slice], np.ndarray]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: tuple[slice, Any]) -> Any:
        """Reads `[:, start:stop]`. With ascending row numbers, `[:, rows]` stays lazy."""
        _, rows = index
        if isinstance(rows, slice):
            return self.read(rows)

        def read(part: slice) -> np.ndarray:
            first, last = rows[part][[0, -1]]
            return self.read(slice(first, last + 1))[:, rows[part] - first]

        return LazySamples((len(self), len(rows), self.shape[2]), read)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        whole = np.empty(self.shape, dtype or np.float32)
        for rows in row_ranges(self.shape):
            whole[:, rows] = self.read(rows)
        return whole


def shape_of(samples: Any) -> tuple[int, ...]:
    """Returns `[S, N, C]` of logits, or `[S, N, D]` of Gaussians."""
    return tuple(jax.tree.leaves(samples)[0].shape)


def row_ranges(shape: tuple[int, ...]) -> Iterator[slice]:
    count, size = shape[1], _rows_per_block(shape)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def blocks(samples: Any) -> Iterator[tuple[slice, Any]]:
    """Yields each range of rows, and its samples as NumPy arrays."""
    samples = jax.tree.map(lambda x: x if isinstance(x, LazySamples) else np.asarray(x), samples)
    for rows in row_ranges(shape_of(samples)):
        yield rows, jax.tree.map(lambda leaf: leaf[:, rows], samples)  # noqa: B023


def over_blocks(function: Callable[..., Any], samples: Any, targets: Any = None) -> tuple[Any, Any]:
    """Runs `function(samples, targets, where)` on blocks that are all padded to one shape.

    `where` is false for the padding. The function returns two pytrees. The first has the rows on
    its first axis, and is joined over the blocks. The second is added up, in float64.
    """
    shape, whole, sums = shape_of(samples), None, None
    size = min(_rows_per_block(shape), max(_LEAST_ROWS, 1 << (shape[1] - 1).bit_length()))
    for rows, block in blocks(samples):
        count = rows.stop - rows.start
        padded = np.minimum(np.arange(size), count - 1)
        if count < size:
            block = jax.tree.map(lambda leaf: leaf[:, padded], block)  # noqa: B023
        truth = None if targets is None else np.asarray(targets)[rows][padded]
        by_row, added = jax.device_get(function(block, truth, np.arange(size) < count))
        if rows.start == 0:
            whole = jax.tree.map(lambda leaf: _aligned_empty(leaf, shape[1]), by_row)
            sums = jax.tree.map(lambda leaf: np.zeros(leaf.shape), added)
        for into, part in zip(jax.tree.leaves(whole), jax.tree.leaves(by_row), strict=True):
            into[rows] = part[:count]
        sums = jax.tree.map(np.add, sums, added)
    return whole, sums


def _rows_per_block(shape: tuple[int, ...]) -> int:
    return max(BLOCK_VALUES // (shape[0] * math.prod(shape[2:])), 1)


def _aligned_empty(like: np.ndarray, rows: int) -> np.ndarray:
    """Returns an array that JAX can use on a CPU without a copy, as it is 64-byte aligned."""
    size = rows * like[0].nbytes
    padded = np.empty(size + 64, np.uint8)
    return padded[-padded.ctypes.data % 64 :][:size].view(like.dtype).reshape(rows, *like.shape[1:])
