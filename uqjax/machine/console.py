"""Writes to stderr without ever failing. A dropped ssh connection must not end a training."""

import contextlib
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator

# Inside `telling_warnings`, every warning passes through this logger.
WARNINGS = logging.getLogger("py.warnings")
# Python puts a warning's place and category before its message, and a line of source after it.
_AROUND_MESSAGE = re.compile(r"\A.*?:\d+: \w+: |\n(  .*\n)?\Z")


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


class _WarningHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        # Python forgets what it has shown whenever a library changes the warning filters.
        self._told: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := _AROUND_MESSAGE.sub("", record.getMessage())) not in self._told:
            self._told.add(message)
            tell(f"warning: {message}")


@contextlib.contextmanager
def telling_warnings() -> Iterator[None]:
    """Prints each warning once, as `warning: MESSAGE`, without its place in the source."""
    WARNINGS.handlers, WARNINGS.propagate = [_WarningHandler()], False
    logging.captureWarnings(True)
    try:
        with warnings.catch_warnings():  # An earlier command's warnings are shown again.
            yield
    finally:
        logging.captureWarnings(False)
        WARNINGS.handlers, WARNINGS.propagate = [], True
