"""Reads many files at once. In a bucket or on Google Drive, a read is mostly waiting."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from uqjax.resources import cores

Item = TypeVar("Item")
Result = TypeVar("Result")

READERS = max(32, cores())
# Held while decoding, so that the readers do not each hold a large photograph in memory.
CORES = threading.BoundedSemaphore(cores())
_ITEMS_AHEAD = 8 * READERS


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yields `function(item)` for each item, in order."""
    remaining = iter(items)
    with ThreadPoolExecutor(READERS) as pool:
        while some := list(itertools.islice(remaining, _ITEMS_AHEAD)):
            yield from pool.map(function, some)
