"""`gs://` paths, through fsspec. They have the methods of a `Path`, but `open` refuses them."""

import datetime
import os
import shutil
from pathlib import Path
from typing import Any

from uqjax.errors import InputError

_PREFIX = "gs://"


def as_path(text: Any) -> Path:
    if not is_remote(text):
        return Path(text).expanduser()  # A shell leaves the ~ of --flag=~/x alone.
    from upath import UPath

    try:
        # Other processes write there too, so a remembered listing would be stale.
        return UPath(str(text).rstrip("/"), use_listings_cache=False)  # type: ignore[return-value]
    except ValueError as error:
        raise InputError(f"{text} names no bucket. Write gs://BUCKET/PATH.") from error


def is_remote(path: Any) -> bool:
    return str(path).startswith(_PREFIX)


def is_bucket_error(error: BaseException) -> bool:
    """Whether it is one of the kinds that gcsfs and its libraries raise, which are no `OSError`."""
    return type(error).__module__.startswith(("gcsfs", "google.auth", "google.api_core", "aiohttp"))


def absolute(text: Any) -> str:
    return str(as_path(text) if is_remote(text) else as_path(text).resolve())


def make_folder(path: Path) -> None:
    if not is_remote(path):  # A bucket has no folders, only names with slashes.
        path.mkdir(parents=True, exist_ok=True)


def remove_tree(path: Any) -> None:
    if not is_remote(path):
        shutil.rmtree(path, ignore_errors=True)
    elif path.exists():
        path.fs.rm(path.path, recursive=True)


def list_files(path: Any) -> dict[str, dict[str, Any]]:
    """The details of each object below `path`, by its relative name; "" for `path` itself."""
    try:
        found = path.fs.find(path.path, detail=True)
    except Exception as error:  # gcsfs and Google's libraries raise their own kinds.
        raise InputError(
            f"{path} cannot be listed ({error}). Check the name and your credentials."
        ) from error
    root = path.path.strip("/")
    names = {name: name.lstrip("/").removeprefix(root).lstrip("/") for name in found}
    return {names[name]: info for name, info in found.items() if not name.endswith("/")}


def download(path: Any, local: Path) -> Path:
    """Makes `local` a copy of a remote file or folder. What is there already is not fetched."""
    files = list_files(path)
    for name, info in files.items():
        if ".." in name.split("/"):
            raise InputError(f"{path} holds the name {name!r}, which no folder can. Rename it.")
        target = local / name
        changed = info["mtime"]
        stamp = int(changed.timestamp() if isinstance(changed, datetime.datetime) else changed)
        if target.is_file() and (info["size"], stamp) == _size_and_time(target):
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            path.fs.get_file((path / name).path if name else path.path, str(partial))
            os.utime(partial, (stamp, stamp))
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    for file in local.rglob("[!.]*"):
        if file.is_file() and file.relative_to(local).as_posix() not in files:
            file.unlink()
    return local


def upload(local: Path, path: Any, *, last: str) -> None:
    """Copies a folder. The file `last` arrives after all others, and so marks the copy as whole."""
    names = (file.relative_to(local).as_posix() for file in local.rglob("*") if file.is_file())
    for name in sorted(names, key=lambda name: name == last):
        (path / name).write_bytes((local / name).read_bytes())


def _size_and_time(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, int(status.st_mtime)
