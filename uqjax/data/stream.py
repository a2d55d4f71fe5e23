"""Reads and decodes examples ahead of their use, with Grain."""

import math
from collections.abc import Iterator

import numpy as np

from uqjax.data.arrays import Split
from uqjax.inputs.lazy import LazyImages
from uqjax.machine.threads import READERS

_BATCHES_AHEAD = 2


def stream_examples(split: Split, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the inputs and targets of `rows[0]`, `rows[1]`, ..., each shaped like its rows."""
    import grain

    read = split.inputs.image if isinstance(split.inputs, LazyImages) else split.inputs.__getitem__
    size = math.prod(rows.shape[1:])
    options = grain.ReadOptions(READERS, max(_BATCHES_AHEAD * size, READERS))
    examples = grain.MapDataset.source(rows.ravel()).map(read)
    for own, inputs in zip(rows, examples.to_iter_dataset(options).batch(size), strict=True):
        yield inputs.reshape(*own.shape, *inputs.shape[1:]), split.targets[own]
