"""Downloads one file, however slow or unreliable its server is."""

from pathlib import Path

import requests
import tenacity

import uqjax
from uqjax.machine.progress import Progress

CONNECT_SECONDS, STALL_SECONDS, FIRST_PAUSE_SECONDS = 8.0, 120.0, 1.0
# How many attempts in a row may bring nothing new. If the server has never answered, the machine
# is probably offline, and its user should hear that soon.
_ATTEMPTS, _ATTEMPTS_OFFLINE = 8, 2
_TEMPORARY_STATUSES = {408, 429, 500, 502, 503, 504}


def complete_file(url: str, partial: Path, size: int, title: str) -> None:
    """Adds to the file `partial` until it has `size` bytes. There is no limit on the total time."""
    partial.touch()
    most_bytes, fruitless, has_answered = partial.stat().st_size, 0, False

    def gives_up(state: tenacity.RetryCallState) -> bool:
        return fruitless >= (_ATTEMPTS if has_answered else _ATTEMPTS_OFFLINE)

    def attempt(progress: Progress) -> None:
        nonlocal most_bytes, fruitless, has_answered
        try:
            with _request(url, partial.stat().st_size) as reply:
                has_answered = True
                _append(reply, partial, size, progress)
        except requests.RequestException as error:
            reached = partial.stat().st_size
            is_progress, most_bytes = reached > most_bytes, max(reached, most_bytes)
            fruitless = 0 if is_progress else fruitless + 1
            has_answered |= not isinstance(error, requests.ConnectionError)
            raise

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        stop=gives_up,
        wait=lambda state: FIRST_PAUSE_SECONDS * 2 ** max(fruitless - 1, 0),
        reraise=True,
    )
    if most_bytes < size:
        with Progress(title, size, done=most_bytes) as progress:
            retrying(attempt, progress)


def _request(url: str, start: int) -> requests.Response:
    # Zenodo refuses some requests without a User-Agent. Ranges count uncompressed bytes.
    headers = {"User-Agent": f"uqjax/{uqjax.__version__}", "Accept-Encoding": "identity"}
    if start:
        headers["Range"] = f"bytes={start}-"
    return requests.get(url, headers=headers, stream=True, timeout=(CONNECT_SECONDS, STALL_SECONDS))


def _append(reply: requests.Response, partial: Path, size: int, progress: Progress) -> None:
    reply.raise_for_status()
    # A server without range requests sends the whole file again. A reply of another size is some
    # other page, which must not replace what has arrived.
    is_whole = reply.status_code != 206
    if is_whole and reply.headers.get("Content-Length", str(size)) != str(size):
        raise requests.exceptions.ContentDecodingError
    with partial.open("wb" if is_whole else "ab") as file:
        try:
            for chunk in reply.iter_content(2**13):
                file.write(chunk)
                if file.tell() > size:
                    return
                progress.update(file.tell(), f"{file.tell() / 1e6:.1f} MB")
        except requests.ConnectionError as error:  # This is what a stall raises here.
            raise requests.ReadTimeout from error
        if file.tell() < size:
            raise requests.exceptions.ChunkedEncodingError


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code in _TEMPORARY_STATUSES
    return isinstance(error, requests.RequestException)
