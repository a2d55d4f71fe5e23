"""Reads and decodes examples ahead of their use, with Grain."""

import math
import os
from collections.abc import Iterator

import numpy as np

from uqjax.data.arrays import Split
from uqjax.data.lazy import LazyImages

_BATCHES_AHEAD = 2
# More threads than cores, because a file in a bucket is mostly waited for.
_THREADS_PER_CORE, _MOST_THREADS = 2, 64


def stream_examples(split: Split, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The inputs and targets of `rows[0]`, `rows[1]`, ..., each with the shape of its rows."""
    import grain

    read = split.inputs.image if isinstance(split.inputs, LazyImages) else split.inputs.__getitem__
    size = math.prod(rows.shape[1:])
    threads = min(_THREADS_PER_CORE * (os.cpu_count() or 1), _MOST_THREADS)
    options = grain.ReadOptions(threads, max(_BATCHES_AHEAD * size, threads))
    examples = grain.MapDataset.source(rows.ravel()).map(read)
    for own, inputs in zip(rows, examples.to_iter_dataset(options).batch(size), strict=True):
        yield inputs.reshape(*own.shape, *inputs.shape[1:]), split.targets[own]
