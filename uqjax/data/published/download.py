"""Downloads the original files of published data sets, and keeps them in a cache."""

import contextlib
import hashlib
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import filelock

from uqjax.errors import InputError
from uqjax.storage.files import cache_folder


class Remote(NamedTuple):
    url: str
    size: int
    sha256: str


def remote_files(tfds_name: str) -> dict[str, Remote]:
    """Lists a set's files by name."""
    table = (resources.files(__package__) / "downloads.tsv").read_text(encoding="utf-8")
    return {
        url.rpartition("/")[2]: Remote(url, int(size), sha256)
        for name, url, size, sha256 in map(str.split, table.splitlines()[1:])
        if name == tfds_name
    }


def fetch(tfds_name: str, filename: str, *, by_hand: Path) -> Path:
    """Returns the cached file, checked. `by_hand` is where to put it if the download fails."""
    from uqjax.machine.transfer import complete_file  # Its libraries are slow to import.

    remote, path = remote_files(tfds_name)[filename], cache_folder() / tfds_name / filename
    partial = path.with_name(f"{filename}.part")
    try:
        if _is_intact(path, remote):
            return path
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{partial}.lock"):
            if _is_intact(path, remote):  # Another process held the lock, and has finished.
                return path
            complete_file(remote.url, partial, remote.size, f"Downloading {filename}")
            if not _is_intact(partial, remote):
                partial.unlink()
                raise ValueError
            return partial.replace(path)
    except (OSError, ValueError) as error:
        again = "Try again"
        with contextlib.suppress(OSError):
            if size := partial.stat().st_size:
                again += f", which goes on from the {size / 1e6:,.1f} MB that have arrived"
        raise InputError(
            f"Could not download {filename}: {_cause(error, cache_folder())}. {again}, or get "
            f"{remote.url} ({remote.size / 1e6:,.1f} MB) by other means and save it as "
            f"{by_hand / filename}."
        ) from error


def _is_intact(path: Path, remote: Remote) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == remote.sha256


def _cause(error: Exception, cache: Path) -> str:
    import requests

    match error:
        case requests.HTTPError(response=reply) if reply is not None:
            return f"the server answered {reply.status_code} {reply.reason}"
        case requests.exceptions.ChunkedEncodingError():
            return "the reply was cut off"
        case requests.exceptions.ContentDecodingError():
            return "the server sends something other than the file"
        case requests.exceptions.SSLError():
            return "the secure connection failed"
        case requests.ReadTimeout():
            return "the server does not answer"
        case requests.RequestException():
            return "the server cannot be reached"
        case OSError():
            return f"the cache {cache} cannot be written ({error}); UQJAX_CACHE_DIR moves it"
    return "what arrived does not match its checksum"
