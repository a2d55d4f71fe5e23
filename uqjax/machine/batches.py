"""Runs a function over many examples, a batch at a time on all devices."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from uqjax.machine import devices
from uqjax.machine.progress import Progress
from uqjax.machine.stacking import take
from uqjax.machine.threads import READERS


def map_batches(
    function: Callable[[Array], Any], inputs: Any, batch_size: int, title: str, pad_to: int = 0
) -> Iterator[Any]:
    """Yields each batch's result on the host. Results have the examples on their first axis.

    Each host reads only the rows of its own devices, and gets every result. Fewer inputs than
    `pad_to` run in batches of the size that so many would have, and so share their program.
    """
    mesh, total = devices.data_mesh(), len(inputs)
    size = -(-min(batch_size, max(total, pad_to)) // mesh.size) * mesh.size
    own, sharding = devices.own_rows(mesh, size), devices.by_example(mesh)
    remedy = f"Predict with a batch_size below {size}, or train with a smaller image_size."
    with Progress(title, total) as bar, devices.if_out_of_memory(remedy):
        pending = None
        for start, batch in zip(range(0, total, size), _read(inputs, size, own), strict=True):
            result = function(jax.make_array_from_process_local_data(sharding, batch))
            if pending is not None:  # One batch behind, so that the device never waits.
                yield jax.device_get(pending)
                bar.update(start)
            pending = result
        yield take(jax.device_get(pending), slice(total - start))


def _read(inputs: Any, size: int, own: slice) -> Iterator[np.ndarray]:
    """Yields the `own` rows of each batch. Small batches are read together, and so in parallel."""
    # The last batch is padded, so that there is one shape to compile.
    rows = np.minimum(np.arange(len(inputs) + -len(inputs) % size), len(inputs) - 1)
    batches, together = rows.reshape(-1, size)[:, own], max(READERS // size, 1)
    for start in range(0, len(batches), together):
        some = batches[start : start + together]
        yield from np.split(np.asarray(inputs[some.ravel()]), len(some))
