"""Runs a function over many examples, a batch at a time on all devices."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from uqjax import devices
from uqjax.progress import Progress
from uqjax.stacking import take


def map_batches(
    function: Callable[[Array], Any], inputs: Any, batch_size: int, title: str, *, progress: bool
) -> Iterator[Any]:
    """Yields each batch's result on the host. Results have the examples on their first axis."""
    mesh, total = devices.data_mesh(), len(inputs)
    size = -(-min(batch_size, total) // mesh.size) * mesh.size
    with Progress(title, total, shown=progress) as bar:
        pending = None
        for start in range(0, total, size):
            batch = inputs[start : start + size]
            # The last batch is padded, so that there is one shape to compile.
            padded = batch[np.minimum(np.arange(size), len(batch) - 1)]
            result = function(jax.device_put(padded, devices.by_example(mesh)))
            if pending is not None:  # One batch behind, so that the device never waits.
                yield jax.device_get(pending)
                bar.update(start)
            pending = result
        yield take(jax.device_get(pending), slice(len(batch)))
