"""Runs a function over many examples, a batch at a time on all devices."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from uqjax.machine import devices
from uqjax.machine.progress import Progress
from uqjax.machine.side_by_side import run_batches
from uqjax.machine.stacking import take
from uqjax.machine.threads import READERS


def map_batches(
    function: functools.partial[Any], inputs: Any, batch_size: int, title: str, pad_to: int = 0
) -> Iterator[Any]:
    """Yields each batch's result on the host. Results have the examples on their first axis.

    `function` is as in `run_batches`. Each host reads only the rows of its own devices, and gets
    every result. Fewer inputs than `pad_to` run in batches of the size that so many would have,
    and so share their program.
    """
    mesh, total = devices.data_mesh(), len(inputs)
    size = -(-min(batch_size, max(total, pad_to)) // mesh.size) * mesh.size
    own, sharding = devices.own_rows(mesh, size), devices.by_example(mesh)
    remedy = f"Predict with a batch_size below {size}, or train with a smaller image_size."
    with Progress(title, total) as bar, devices.if_out_of_memory(remedy):
        place = functools.partial(jax.make_array_from_process_local_data, sharding)
        results = run_batches(function, map(place, _read(inputs, size, own)))
        for start, result in zip(range(0, total, size), results, strict=True):
            yield take(result, slice(total - start))
            bar.update(min(start + size, total))


def padded_batches(total: int, size: int) -> np.ndarray:
    """Returns the rows `[batches, size]`. The last row repeats, so that all have one shape."""
    return np.minimum(np.arange(total + -total % size), total - 1).reshape(-1, size)


def _read(inputs: Any, size: int, own: slice) -> Iterator[Any]:
    """Yields the `own` rows of each batch. Small batches are read together, and so in parallel."""
    batches, together = padded_batches(len(inputs), size)[:, own], max(READERS // size, 1)
    for start in range(0, len(batches), together):
        some = batches[start : start + together]
        read, rows = jax.tree.map(np.asarray, inputs[some.ravel()]), some.shape[1]
        yield from (take(read, slice(first, first + rows)) for first in range(0, some.size, rows))
