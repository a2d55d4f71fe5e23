"""Messages for files that are damaged or too large."""

import contextlib
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from uqjax.data.npz import check_unpacked_size
from uqjax.errors import InputError

_FAILURES = (OSError, EOFError, ValueError, tarfile.TarError, zlib.error)


@contextlib.contextmanager
def reporting_damage(path: Path, *also: type[Exception]) -> Iterator[None]:
    """Names `path` in any failure to parse it. `also` is what the parser's library raises."""
    failures: tuple[type[Exception], ...] = _FAILURES + also
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing. Copy or download the data set again.") from error
    except PermissionError as error:
        raise InputError(f"You may not read {path}. Change its permissions.") from error
    except failures as error:
        raise InputError(
            f"{path} is damaged or cut off ({error}). Copy or download it again."
        ) from error


def check_size(path: Path, size: int) -> None:
    check_unpacked_size(path, size, "Use a subset, or download it again if it is damaged.")
