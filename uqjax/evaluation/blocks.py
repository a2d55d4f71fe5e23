"""Goes through samples a block of rows at a time, so that memory does not grow with them."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from uqjax.tasks import Task

# The values in one block. A few arrays of this size fit into a processor's cache.
BLOCK_VALUES = 2**20


@dataclasses.dataclass(frozen=True)
class LazySamples:
    """Float32 samples `[S, N, C]`, of which `read` gives a range of rows when it is asked."""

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
    num_samples, count, width = shape
    size = max(BLOCK_VALUES // (num_samples * width), 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def blocks(samples: Any) -> Iterator[tuple[slice, Any]]:
    """Yields each range of rows, and its samples as NumPy arrays."""
    samples = jax.tree.map(lambda x: x if isinstance(x, LazySamples) else np.asarray(x), samples)
    for rows in row_ranges(shape_of(samples)):
        yield rows, jax.tree.map(lambda leaf: leaf[:, rows], samples)  # noqa: B023


def average(task: Task, samples: Any, temperature: float = 1) -> Any:
    """Returns `task.average` on the host, after dividing any logits by a `temperature`."""
    whole = jax.tree.map(lambda leaf: _aligned(leaf.shape[1:]), samples)
    for rows, block in blocks(samples):
        mean = task.average(block if temperature == 1 else block / temperature)
        for into, part in zip(jax.tree.leaves(whole), jax.tree.leaves(mean), strict=True):
            into[rows] = part
    return whole


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Returns an empty array that JAX can use on a CPU without a copy, as it is 64-byte aligned."""
    size = int(np.prod(shape))
    padded = np.empty(size + 16, np.float32)
    return padded[-padded.ctypes.data % 64 // 4 :][:size].reshape(shape)
