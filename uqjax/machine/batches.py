"""Runs a function over many examples, a batch at a time on all devices."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from uqjax.machine import devices
from uqjax.machine.progress import Progress
from uqjax.machine.stacking import take


def map_batches(
    function: Callable[[Array], Any], inputs: Any, batch_size: int, title: str
) -> Iterator[Any]:
    """Yields each batch's result on the host. Results have the examples on their first axis.

    Each host reads only the rows of its own devices, and gets every result.
    """
    mesh, total = devices.data_mesh(), len(inputs)
    size = -(-min(batch_size, total) // mesh.size) * mesh.size
    own, sharding = devices.own_rows(mesh, size), devices.by_example(mesh)
    remedy = f"Predict with a batch_size below {size}, or train with a smaller image_size."
    with Progress(title, total) as bar, devices.if_out_of_memory(remedy):
        pending = None
        for start in range(0, total, size):
            # The last batch is padded, so that there is one shape to compile.
            rows = np.minimum(np.arange(start, start + size), total - 1)[own]
            result = function(jax.make_array_from_process_local_data(sharding, inputs[rows]))
            if pending is not None:  # One batch behind, so that the device never waits.
                yield jax.device_get(pending)
                bar.update(start)
            pending = result
        yield take(jax.device_get(pending), slice(total - start))
