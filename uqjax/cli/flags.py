"""Flags from dataclass fields. Only flags that were given appear in the parsed arguments."""

import argparse
import dataclasses
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NoReturn, Protocol, get_args, get_origin, get_type_hints

from uqjax.errors import InputError
from uqjax.options import Custom, choices_of, kinds_of
from uqjax.storage.buckets import as_path

_METAVARS = {int: "N", float: "X", str: "NAME"}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Group(Protocol):
    """A parser, or one of its groups of flags."""

    def add_argument(self, *names: str, **options: Any) -> argparse.Action: ...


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

    def shorten_help(self, common: Collection[str]) -> None:
        """Makes `--help` show only the flags in `common`, and adds `--help_all` for the rest."""
        parser = self

        class CommonOnly(argparse.HelpFormatter):
            def add_argument(self, action: argparse.Action) -> None:
                if action.dest in common or action.dest == "help_all":
                    super().add_argument(action)

        class HelpAll(argparse.Action):
            def __call__(self, *_: Any) -> None:
                parser.formatter_class = argparse.HelpFormatter
                parser.print_help()
                parser.exit()

        self.formatter_class = CommonOnly
        self.add_argument("--help_all", action=HelpAll, nargs=0, help="list every flag")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def parse(self, argv: Sequence[str]) -> dict[str, Any]:
        return vars(self.parse_args(with_underscores(argv)))


def peek(name: str, argv: Sequence[str]) -> str | None:
    """Returns the value of one flag, before the parser of all flags is built."""
    parser = Parser("train", None)
    parser.add_argument(f"--{name}", default=None)
    words = [word for word in argv if word not in ("-h", "--help")]
    return getattr(parser.parse_known_args(words)[0], name)


def with_underscores(argv: Sequence[str]) -> list[str]:
    return [re.sub(r"(?<=^--)[^=]+", lambda m: m[0].replace("-", "_"), word) for word in argv]


def add_fields(
    group: Group, owner: type, only: Sequence[str] | None = None, note: str = ""
) -> None:
    """Adds a flag for each field of a dataclass, apart from those that take only Python code."""
    hints = get_type_hints(owner)
    for field in dataclasses.fields(owner):
        if (only is None or field.name in only) and kinds_of(hints[field.name])[0] is not Custom:
            text = field.metadata.get("help", f"by default {field.default}")
            if note:
                text += f" [{note}]"
            reading = parsing(hints[field.name])
            if field.metadata.get("may_be_bare"):
                reading |= {"nargs": "?", "const": True}
            group.add_argument(f"--{field.name}", help=text.replace("%", "%%"), **reading)


def parsing(hint: Any) -> dict[str, Any]:
    """Returns the arguments that make argparse read a value of this type."""
    kinds, choices = kinds_of(hint), choices_of(hint)
    if choices:
        return {"choices": choices, "type": type(choices[0])}
    if bool in kinds:
        return {"type": boolean, "nargs": "?", "const": True, "metavar": "BOOL"}
    if hint is Any:
        return {"metavar": "DATA"}
    if get_origin(kinds[0]) is tuple:
        return parsing(get_args(kinds[0])[0]) | {"nargs": "+"}
    if int in kinds and str in kinds:
        return {"type": lambda text: int(text) if text.isdecimal() else text, "metavar": "K"}
    kind = float if float in kinds else next(kind for kind in kinds if kind in _METAVARS)
    return {"type": kind, "metavar": _METAVARS[kind]}


def add_run(parser: Parser) -> None:
    parser.add_argument("--workdir", type=path, metavar="DIR", required=True, help="the run")


def add_json(group: Group) -> None:
    group.add_argument("--json", action="store_true", help="print the results as one JSON object")


def add_overwrite(parser: Parser) -> None:
    text = "let an output replace a file that is no earlier output; never an input"
    parser.add_argument("--overwrite", action="store_true", help=text)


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
