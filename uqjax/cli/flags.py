"""Flags from dataclass fields. Only flags that were given appear in the parsed arguments."""

import argparse
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn, get_args, get_origin, get_type_hints

from uqjax.errors import InputError
from uqjax.options import choices_of, kinds_of
from uqjax.storage.buckets import as_path

_METAVARS = {int: "N", float: "X", str: "NAME"}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Parser(argparse.ArgumentParser):
    """Takes `--num_samples` and `--num-samples` and no abbreviations; errors are `InputError`."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(
            prog=f"uqjax {command.split()[0]}",
            usage=f"uqjax {command} [--flag=value ...]",
            description=description,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def parse(self, argv: Sequence[str]) -> dict[str, Any]:
        return vars(self.parse_args(with_underscores(argv)))


def with_underscores(argv: Sequence[str]) -> list[str]:
    return [re.sub(r"(?<=^--)[^=]+", lambda m: m[0].replace("-", "_"), word) for word in argv]


def add_field(group: Any, owner: type, field: dataclasses.Field[Any], note: str = "") -> None:
    hint = get_type_hints(owner)[field.name]
    kinds, choices = kinds_of(hint), choices_of(hint)
    options: dict[str, Any]
    if choices:
        options = {"choices": choices}
    elif bool in kinds:
        options = {"type": boolean, "nargs": "?", "const": True, "metavar": "BOOL"}
    elif hint is Any:
        options = {"metavar": "DATA"}
    elif get_origin(kinds[0]) is tuple:
        options = {
            "type": (kind := get_args(kinds[0])[0]),
            "nargs": "+",
            "metavar": _METAVARS[kind],
        }
    elif int in kinds and str in kinds:
        options = {"type": lambda text: int(text) if text.isdecimal() else text, "metavar": "K"}
    else:
        options = {"type": kinds[0], "metavar": _METAVARS[kinds[0]]}
    text = field.metadata["help"] + (f" [{note}]" if note else "")
    group.add_argument(f"--{field.name}", help=text.replace("%", "%%"), **options)


def add_fields(group: Any, owner: type, only: Sequence[str] | None = None) -> None:
    for field in dataclasses.fields(owner):
        if only is None or field.name in only:
            add_field(group, owner, field)


def given(flags: dict[str, Any], owner: type) -> dict[str, Any]:
    """The flags that are fields of `owner`."""
    return {f.name: flags[f.name] for f in dataclasses.fields(owner) if f.name in flags}


def boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise argparse.ArgumentTypeError(f"use true or false, not {text!r}")
    return _BOOLEANS[text.lower()]


def seed(text: str) -> int:
    # JAX would wrap a larger one around to another seed.
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"use a whole number from 0 to 2^32 - 1, not {text!r}")
    return int(text)


def path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return as_path(text)
