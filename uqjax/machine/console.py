"""Writes to stderr without ever failing. A dropped ssh connection must not end a training."""

import logging
import os
import sys


def tell(text: str) -> None:
    """Prints a line on stderr, or nowhere if that has been closed."""
    if sys.stderr is None:
        return
    try:
        print(text, file=sys.stderr, flush=True)
    except OSError:  # From now on every write succeeds, including Python's own at exit.
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), sys.stderr.fileno())


class TellingHandler(logging.Handler):
    """Sends log records through `tell`."""

    def emit(self, record: logging.LogRecord) -> None:
        tell(self.format(record))
