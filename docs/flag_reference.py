"""Writes the reference of flags from the parsers: `python -m docs.flag_reference`."""

import argparse
import importlib
from pathlib import Path

from uqjax.cli.main import COMMANDS

PATH = Path(__file__).with_name("flags.md")
_HEAD = """<!-- `python -m docs.flag_reference` writes this page. Change the options' help. -->
# Flags

A flag is described under the first command that has it. `uqjax COMMAND --help` prints the same,
and [some rules](outputs.md#rules-for-every-command) hold for all commands. The flags for the data,
method, model and training are also keywords of `uqjax.fit`."""


def page() -> str:
    parts, described = [_HEAD], set[tuple[str, str | None]]()
    for command, summary in COMMANDS.items():
        parser = importlib.import_module(f"uqjax.cli.{command}").make_parser()
        parts += [f"## {command}", f"{summary[0].upper()}{summary[1:]}."]
        groups, flags = [], []
        for group in parser._action_groups:
            actions = [action for action in group._group_actions if action.dest != "help"]
            new = [action for action in actions if (action.dest, action.help) not in described]
            described |= {(action.dest, action.help) for action in new}
            has_title = group.title not in ("options", "positional arguments")
            if has_title and not new:
                groups.append(f'"{group.title}"')
                continue
            flags += [f"`--{action.dest}`" for action in actions if action not in new]
            if has_title:
                parts.append(f"### {group.title.capitalize()}")
            if new:
                parts.append("\n".join(map(_entry, new)))
        if groups:
            flags.append(f"the flags under {', '.join(groups)}")
        if flags:
            parts.append(f"`{command}` also takes {', '.join(flags)}.")
    return "\n\n".join(parts) + "\n"


def _entry(action: argparse.Action) -> str:
    value = "|".join(map(str, action.choices)) if action.choices else action.metavar
    if not action.option_strings:
        name = str(value)
    elif action.nargs == 0 or value == "BOOL":
        name = f"--{action.dest}"
    elif action.nargs in ("+", 2):
        name = f"--{action.dest} {value} ..."
    else:
        name = f"--{action.dest}={value}"
    text = (action.help or "").replace("%%", "%").replace("<", r"\<").replace("$", r"\$")
    return f"- `{name}`: {text}"


if __name__ == "__main__":
    PATH.write_text(page(), encoding="utf-8")
