"""`gs://` paths, through fsspec. They have the methods of a `Path`, but `open` refuses them."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from uqjax.errors import InputError

_PREFIX = "gs://"
# The last object of a folder's upload. Orbax marks its checkpoints with the same name.
_COMMIT_MARKER = "commit_success.txt"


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
    """Whether the error comes from gcsfs or its libraries, whose errors are no `OSError`."""
    return type(error).__module__.startswith(("gcsfs", "google.auth", "google.api_core", "aiohttp"))


def absolute(text: Any) -> str:
    return str(as_path(text).resolve())


def make_folder(path: Path) -> None:
    if not is_remote(path):  # A bucket has no folders, only names with slashes.
        path.mkdir(parents=True, exist_ok=True)


def remove_tree(path: Any) -> None:
    if not is_remote(path):
        shutil.rmtree(path, ignore_errors=True)
    elif path.exists():
        path.fs.rm(path.path, recursive=True)


def list_files(path: Any) -> dict[str, dict[str, Any]]:
    """Returns the details of each object below `path` by its relative name, or "" for `path`."""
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
    """Makes `local` a copy of a remote file or folder, unless it is a current one already."""
    files = list_files(path)
    if bad := [name for name in files if ".." in name.split("/")]:
        raise InputError(f"{path} holds the name {bad[0]!r}, which no folder can. Rename it.")
    listing = json.dumps({name: [i["size"], str(i["mtime"])] for name, i in sorted(files.items())})
    record = local.with_name(f".{local.name}.listing")
    local.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{record}.lock"):
        if not (local.exists() and record.exists() and record.read_text() == listing):
            record.unlink(missing_ok=True)
            remove_tree(local)
            path.fs.get([info["name"] for info in files.values()], [str(local / n) for n in files])
            record.write_text(listing)
    return local


@contextlib.contextmanager
def staged(path: Any) -> Iterator[Path]:
    """Yields a local folder to write in. If `path` is in a bucket, it is uploaded afterwards."""
    if not is_remote(path):
        yield path.resolve()
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield (local := Path(scratch, path.name))
        (local / _COMMIT_MARKER).unlink(missing_ok=True)
        files = [file for file in local.rglob("*") if file.is_file()]
        path.fs.put(
            list(map(str, files)), [(path / f.relative_to(local).as_posix()).path for f in files]
        )
        (path / _COMMIT_MARKER).write_bytes(b"")


def is_whole(path: Path) -> bool:
    """Whether a folder was written to its end. On a disk, Orbax renames it into place."""
    return (path / _COMMIT_MARKER).exists() if is_remote(path) else path.is_dir()
