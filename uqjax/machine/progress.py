"""Progress on stderr: a bar on a terminal or in a notebook, and plain lines elsewhere."""

import contextlib
import contextvars
import math
import sys
import time
from collections.abc import Iterator
from types import TracebackType
from typing import Self

from tqdm import tqdm

from uqjax.machine import hosts
from uqjax.machine.console import tell

# The seconds between plain lines grow with the job's age, within these bounds.
_LEAST_GAP, _MOST_GAP = 5, 60

_enabled = contextvars.ContextVar("progress", default=True)


@contextlib.contextmanager
def showing_progress(enabled: bool) -> Iterator[None]:
    """With False, silences every bar inside the block. An inner block cannot undo that."""
    token = _enabled.set(enabled and _enabled.get())
    try:
        yield
    finally:
        _enabled.reset(token)


def is_shown() -> bool:
    return _enabled.get() and hosts.is_leader()


class Progress:
    """Counts up to `total`. Time left is estimated from the second update on, after compilation."""

    def __init__(self, title: str, total: int, *, done: int = 0) -> None:
        shown = is_shown()
        self._title, self._total, self._shown = title, total, shown
        self._last_line = time.monotonic()
        self._first: tuple[float, int] | None = None
        interactive = (sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules
        self._bar = tqdm(
            total=total,
            initial=done,
            disable=not (shown and interactive),
            dynamic_ncols=True,
            leave=False,
            position=0,  # An inner bar takes the outer one's line: a notebook cannot move up.
            bar_format=title + " {percentage:3.0f}%|{bar:10}| {desc}",
        )

    def update(self, done: int, *status: str) -> None:
        """Shows how much is done. `status` is in order of importance, as it may be cut short."""
        now = time.monotonic()
        self._first = self._first or (now, done)
        since, done_then = self._first
        parts = list(status)
        if done_then < done < self._total:
            left = (now - since) / (done - done_then) * (self._total - done)
            parts.insert(0, f"{tqdm.format_interval(left)} left")
        gap = min(max((now - since) / 10, _LEAST_GAP), _MOST_GAP)
        if not self._bar.disable:
            room = (self._bar.ncols or math.inf) - len(f"{self._title} 100%|{'':10}| ")
            while parts and len("  ".join(parts)) > room:
                parts.pop()
            self._bar.set_description_str("  ".join(parts), refresh=False)
            self._bar.update(done - self._bar.n)
        elif self._shown and (now - self._last_line >= gap or (status and done == self._total)):
            self._last_line = now
            share = f"{self._title} {done / self._total:4.0%}"
            tell("  ".join([share, *parts]))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._bar.close()
