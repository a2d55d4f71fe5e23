"""Runs a function over many examples, a batch at a time on all devices."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from uqjax.machine import devices
from uqjax.machine.progress import Progress, showing_progress
from uqjax.machine.side_by_side import run_batches
from uqjax.machine.stacking import concatenate, take
from uqjax.machine.threads import READERS

# How many rows `map_by_length` sorts and yields at a time.
ROWS_TO_SORT = 4096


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


def map_by_length(
    function: functools.partial[Any],
    inputs: np.ndarray,
    lengths: np.ndarray,
    values_at_once: int,
    title: str,
) -> Iterator[Any]:
    """Runs `function` on rows that are cut to their `lengths`, and yields the results in order.

    Each yield covers many batches. Rows of one length always run in batches of one size, so no
    result depends on another row.
    """
    with Progress(title, len(inputs)) as bar:
        for start in range(0, len(inputs), ROWS_TO_SORT):
            order = start + np.argsort(lengths[start : start + ROWS_TO_SORT], kind="stable")
            results: list[Any] = []
            for length in np.unique(lengths[order]):
                some = inputs[order[lengths[order] == length], :length]
                size = values_at_once // length
                with showing_progress(False):
                    results += map_batches(function, some, max(size, 1), title, pad_to=size)
                bar.update(start + int((lengths[order] <= length).sum()))
            yield take(concatenate(results), np.argsort(order))


def padded_batches(total: int, size: int) -> np.ndarray:
    """Returns row numbers as `[batches, size]`. The last row repeats to fill the last batch."""
    return np.minimum(np.arange(total + -total % size), total - 1).reshape(-1, size)


def _read(inputs: Any, size: int, own: slice) -> Iterator[Any]:
    """Yields the `own` rows of each batch. Small batches are read together, and so in parallel."""
    batches = padded_batches(len(inputs), size)[:, own]
    together = max(getattr(inputs, "rows_at_once", READERS) // size, 1)
    for start in range(0, len(batches), together):
        some = batches[start : start + together]
        read, rows = jax.tree.map(np.asarray, inputs[some.ravel()]), some.shape[1]
        yield from (take(read, slice(first, first + rows)) for first in range(0, some.size, rows))
