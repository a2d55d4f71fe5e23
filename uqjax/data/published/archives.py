"""Finds a published archive's files, whether or not it has been unpacked."""

import io
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from uqjax.errors import InputError


class Archive(NamedTuple):
    """The name of a tar file, and the names of the folder and the files that it unpacks to."""

    name: str
    folder: str
    files: Collection[str]

    def locate(self, folder: Path) -> Path | None:
        """Returns the unpacked folder, or else the tar file, that `folder` is or holds."""
        for unpacked in (folder, folder / self.folder):
            if any((unpacked / name).is_file() for name in self.files):
                return unpacked
        return folder / self.name if (folder / self.name).is_file() else None

    def has_any(self, names: set[str]) -> bool:
        """Whether one of `names` is that of the tar file, its folder or one of its files."""
        return not names.isdisjoint((self.name, self.folder, *self.files))

    def incomplete(self, path: Path, problem: str) -> InputError:
        return InputError(f"{path} {problem}. Copy or download {self.name} again.")


def is_gzip(file: io.BufferedReader) -> bool:
    """Whether the content is gzip. Browsers unpack files without renaming them."""
    return file.peek(2)[:2] == b"\x1f\x8b"
