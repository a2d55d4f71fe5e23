"""Runs one compiled program on many batches, with a batch on each core of a CPU.

XLA would share each operation out among the cores. The operations of a batch that fits in a core's
cache are too short for that, and the cores mostly wait for each other.
"""

import collections
import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
from jax import Array

from uqjax.machine import devices
from uqjax.resources import cores

# Each batch holds its own activations, so this bounds the memory on a large machine.
_MAX_AT_ONCE = 16


def batches_at_once() -> int:
    """Returns how many batches run side by side. With accelerators or several devices, it is 1."""
    if devices.platform() != "cpu" or len(devices.all_devices()) > 1:
        return 1
    return min(cores(), _MAX_AT_ONCE)


def default_batch_size(input_shape: tuple[int, ...], num_examples: int) -> int:
    """Returns the device's usual batch size, or down to a quarter of it to keep all cores busy."""
    usual, workers = devices.examples_per_chunk(input_shape), batches_at_once()
    if workers == 1:
        return usual
    # With powers of two, a few programs serve any number of examples.
    largest = 2 ** round(math.log2(usual))
    return min(largest, 2 ** math.ceil(math.log2(max(num_examples / workers, largest / 4, 1))))


def run_batches(function: functools.partial[Any], batches: Iterable[Array]) -> Iterator[Any]:
    """Yields the result of each batch, on the host and in order. All batches have one shape.

    `function` is a jitted function with all its arguments but the last, which is the batch.
    """
    remaining, workers = iter(batches), batches_at_once()
    first = list(itertools.islice(remaining, 2))
    if workers == 1 or len(first) == 1:
        yield from _pipelined(function, itertools.chain(first, remaining))
        return

    # It is compiled here, because JAX's context managers hold for the caller's thread alone.
    jitted: Any = function.func
    shared = jax.device_put(function.args)
    program = jitted.lower(*shared, first[0], **function.keywords).compile()
    pending: collections.deque[Future[Any]] = collections.deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for batch in itertools.chain(first, remaining):
            pending.append(pool.submit(lambda x: jax.device_get(program(*shared, x)), batch))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        yield from (each.result() for each in pending)
    finally:
        pool.shutdown(cancel_futures=True)


def _pipelined(function: functools.partial[Any], batches: Iterator[Array]) -> Iterator[Any]:
    """Starts each batch before it fetches the last one's result, so the device never waits."""
    pending = function(next(batches))
    for batch in batches:
        finished, pending = pending, function(batch)
        yield jax.device_get(finished)
    yield jax.device_get(pending)
