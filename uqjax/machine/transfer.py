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
            _append_the_rest(url, partial, size, progress)
        except requests.RequestException as error:
            reached = partial.stat().st_size
            is_progress, most_bytes = reached > most_bytes, max(reached, most_bytes)
            fruitless = 0 if is_progress else fruitless + 1
            has_answered |= is_progress or not isinstance(error, requests.ConnectionError)
            raise

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        stop=gives_up,
        wait=lambda state: FIRST_PAUSE_SECONDS * 2 ** max(fruitless - 1, 0),
        reraise=True,
    )
    with Progress(title, size, done=min(most_bytes, size)) as progress:
        retrying(attempt, progress)


def _append_the_rest(url: str, partial: Path, size: int, progress: Progress) -> None:
    if (start := partial.stat().st_size) >= size:
        return
    # Zenodo refuses some requests without a User-Agent. Ranges count uncompressed bytes.
    headers = {"User-Agent": f"uqjax/{uqjax.__version__}", "Accept-Encoding": "identity"}
    headers |= {"Range": f"bytes={start}-"} if start else {}
    timeout = (CONNECT_SECONDS, STALL_SECONDS)
    with requests.get(url, headers=headers, stream=True, timeout=timeout) as reply:
        reply.raise_for_status()
        # A server that knows no ranges sends the whole file again.
        with partial.open("ab" if reply.status_code == 206 else "wb") as file:
            for chunk in reply.iter_content(2**13):
                file.write(chunk)
                if file.tell() > size:
                    return
                progress.update(file.tell(), f"{file.tell() / 1e6:.1f} MB")
            # Without a stated length, a broken connection looks like the end of the file.
            if file.tell() < size and "Content-Length" not in reply.headers:
                raise requests.exceptions.ChunkedEncodingError


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code in _TEMPORARY_STATUSES
    return isinstance(error, requests.RequestException)
