"""Data in a `gs://` bucket. Images are read in place; other files are copied to the cache once."""

import hashlib
import logging
from pathlib import Path

from uqjax.data.image_folder import is_image_name
from uqjax.data.published.catalogue import folder_names
from uqjax.errors import InputError
from uqjax.storage import buckets
from uqjax.storage.files import private_cache

log = logging.getLogger(__name__)


def readable(path: Path) -> Path:
    """Returns `path` itself if it holds mostly images, and otherwise a local copy of it."""
    if not (names := buckets.list_files(path)):
        raise InputError(f"There is nothing at {path}. Check the name and your credentials.")
    if 2 * sum(is_image_name(name or path.name) for name in names) > len(names):
        return path
    return _copy(path, _cached_folder(path.parent) / path.name)


def local_data_dir(data_dir: Path, name: str) -> Path:
    """Copies the set `name` from a remote data directory, and returns the local one."""
    for folder in folder_names(name):
        if (data_dir / folder).exists():
            _copy(data_dir / folder, _cached_folder(data_dir) / folder)
    return _cached_folder(data_dir)


def _cached_folder(folder: Path) -> Path:
    return private_cache("buckets") / hashlib.sha256(str(folder).encode()).hexdigest()[:16]


def _copy(path: Path, local: Path) -> Path:
    log.info("Keeping a copy of %s in %s", path, local)
    return buckets.download(path, local)
