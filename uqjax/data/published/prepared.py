"""Finds prepared TFDS folders, which are laid out as `name/[config/]version`."""

import fnmatch
import itertools
import json
import os
import re
from pathlib import Path

from uqjax.data.published.damage import reporting_damage
from uqjax.errors import InputError
from uqjax.storage.formatting import first_few

# A folder of images can hold millions of entries, so a longer listing is abandoned.
_MOST_ENTRIES = 500


def is_version(folder: Path) -> bool:
    return (folder / "dataset_info.json").is_file()


def newest(folder: Path, pattern: str = "*") -> Path | None:
    """Returns the newest of the versions directly in `folder` that match `pattern`."""
    versions = {
        tuple(map(int, name.split("."))): folder / name
        for name in fnmatch.filter(_subfolders(folder), pattern)
        if re.fullmatch(r"\d+\.\d+\.\d+", name) and is_version(folder / name)
    }
    return versions[max(versions)] if versions else None


def find(folder: Path, pattern: str = "*") -> Path | None:
    """Returns the newest version of the set in `folder`, or of its default or only config."""
    if version := newest(folder, pattern):
        return version
    below = {name: v for name in _subfolders(folder) if (v := newest(folder / name, pattern))}
    if not below:
        return None
    default = _default_config(folder)
    if default in below:
        return below[default]
    if default is None and len(below) == 1:
        return below.popitem()[1]
    names = sorted(below)
    listed = first_few(names)
    if "configName" not in _read_json(below[names[0]] / "dataset_info.json"):
        raise several_sets(folder, listed, names[0])
    raise InputError(
        f"{folder} has no prepared default config, but it has {listed}. Pick one, as in "
        f"--dataset={folder.name}/{names[0]} --data_dir={folder.parent}."
    )


def several_sets(folder: Path, listed: str, example: str) -> InputError:
    return InputError(
        f"{folder} holds several data sets: {listed}. Pick one by name, as in "
        f"--dataset={example} --data_dir={folder}."
    )


def _default_config(folder: Path) -> str | None:
    path = folder / ".config" / "metadata.json"
    return _read_json(path).get("default_config_name") if path.is_file() else None


def _read_json(path: Path) -> dict[str, str]:
    with reporting_damage(path, TypeError):
        return dict(json.loads(path.read_bytes()))


def _subfolders(folder: Path) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            first = list(itertools.islice(entries, _MOST_ENTRIES + 1))
        return [e.name for e in first if e.is_dir()] if len(first) <= _MOST_ENTRIES else []
    except OSError:
        return []
