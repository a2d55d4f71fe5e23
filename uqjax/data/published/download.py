"""Downloads the original files that TFDS lists, and keeps them in a cache."""

import contextlib
import importlib.util
import os
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

from uqjax.errors import InputError
from uqjax.machine.progress import Progress

# For the name look-up, the connection and the start of the reply, all together.
CONNECT_SECONDS = 8.0
_STALL_SECONDS = 60


class Remote(NamedTuple):
    url: str
    size: int
    sha256: str


def remote_files(tfds_name: str) -> dict[str, Remote]:
    """By file name, from TFDS's checksum files, which are read without importing it."""
    spec = importlib.util.find_spec("tensorflow_datasets")
    root = Path(spec.origin).parent if spec and spec.origin else None
    for table in (f"datasets/{tfds_name}/checksums.tsv", f"url_checksums/{tfds_name}.txt"):
        if root and (root / table).is_file():
            rows = map(str.split, (root / table).read_text(encoding="utf-8").strip().splitlines())
            return {name: Remote(url, int(size), sha256) for url, size, sha256, name in rows}
    raise InputError(
        f"The address of {tfds_name} comes from tensorflow-datasets, which is missing or does not "
        "list it. Run pip install --upgrade tensorflow-datasets."
    )


def cache_folder() -> Path:
    import pooch

    return Path(os.environ.get("UQJAX_CACHE_DIR") or pooch.os_cache("uqjax")).expanduser()


def fetch(tfds_name: str, filename: str, *, by_hand: Path) -> Path:
    """The cached file, checked. `by_hand` is the folder to put it in if the download fails."""
    import pooch

    remote = remote_files(tfds_name)[filename]
    cache = cache_folder()
    folder = cache / tfds_name

    def downloader(url: str, output: str, _: Any) -> None:
        _download(remote, Path(output), f"Downloading {filename}")

    try:
        return Path(
            pooch.retrieve(remote.url, remote.sha256, filename, folder, downloader=downloader)
        )
    except (OSError, ValueError) as error:
        with contextlib.suppress(OSError):
            folder.rmdir()
        raise InputError(
            f"Could not download {filename}: {_cause(error, cache)}. Try again, or get "
            f"{remote.url} ({remote.size / 1e6:,.1f} MB) by other means and save it as "
            f"{by_hand / filename}."
        ) from error


def _download(remote: Remote, output: Path, title: str) -> None:
    with _connect(remote.url) as reply, output.open("wb") as file:
        reply.raise_for_status()
        with Progress(title, remote.size) as progress:
            for chunk in reply.iter_content(2**16):
                file.write(chunk)
                if file.tell() > remote.size:
                    raise ValueError("the reply is longer than the file")
                progress.update(file.tell(), f"{file.tell() / 1e6:.1f} MB")


def _connect(url: str) -> Any:
    """No socket timeout covers a name look-up, so this waits on a thread that it can abandon."""
    import requests

    reply: Future[Any] = Future()

    def request() -> None:
        try:
            timeout = (CONNECT_SECONDS, _STALL_SECONDS)
            reply.set_result(requests.get(url, stream=True, timeout=timeout))
        except Exception as error:
            reply.set_exception(error)

    threading.Thread(target=request, daemon=True).start()
    return reply.result(CONNECT_SECONDS)


def _cause(error: Exception, cache: Path) -> str:
    import requests

    match error:
        case requests.HTTPError(response=reply) if reply is not None:
            return f"the server answered {reply.status_code} {reply.reason}"
        case requests.exceptions.ChunkedEncodingError():
            return "the reply was cut off"
        case requests.exceptions.SSLError():
            return "the secure connection failed"
        case requests.RequestException() | TimeoutError():
            return "the server cannot be reached"
        case OSError():
            return f"the cache {cache} cannot be written ({error}); UQJAX_CACHE_DIR moves it"
    return "what arrived does not match its checksum"
