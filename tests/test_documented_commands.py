import re
import shlex

import pytest

from tests.tiny import ROOT
from uqjax.cli.flags import Parser
from uqjax.cli.main import main
from uqjax.methods.registry import method_named

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Each way to start a command, and the arguments of `uqjax` that it stands for.
SPELLINGS = {
    r"uqjax|python3? -m uqjax": "",
    r"python3? -m train\.main|launch_tpu\.sh NAME ZONE": "train",
    r"python3? -m evaluate\.main": "evaluate",
}


def commands(text):
    for block in re.findall(r"```(?:sh|bash)\n(.*?)```", text, re.DOTALL):
        for line in re.split(r"\n|&&", block.replace("\\\n", " ")):
            for spelling, command in SPELLINGS.items():
                if match := re.fullmatch(rf"\s*(?:\S*/)?(?:{spelling})(\s.*)?", line):
                    yield shlex.split(f"{command} {match[1] or ''}", comments=True)


class Parsed(Exception):
    """Stops a command before it does anything."""


@pytest.fixture
def parses(monkeypatch):
    parse = Parser.parse

    def parse_and_stop(parser, argv):
        method_named(parse(parser, argv).get("method", "mcsd"))
        raise Parsed

    def parses(argv):
        try:
            return main(argv) == 0  # As for `uqjax --help`.
        except Parsed:
            return True
        except SystemExit as stop:  # As for `uqjax train --help`.
            return stop.code == 0

    monkeypatch.setattr(Parser, "parse", parse_and_stop)
    return parses


def test_documented_commands_parse(parses):
    found = [(p.name, argv) for p in PAGES for argv in commands(p.read_text(encoding="utf-8"))]
    assert len(found) > 20
    assert [(page, shlex.join(argv)) for page, argv in found if not parses(argv)] == []


@pytest.mark.parametrize(
    "line",
    [
        "uqjax fit",
        "uqjax train --method=dropout",
        "uqjax train --epochs=1 \\\n    --sample=2  # A comment",
        "pip install . && .venv/bin/python -m evaluate.main",
    ],
)
def test_a_wrong_command_is_noticed(parses, line):
    (argv,) = commands(f"```sh\n{line}\n```")
    assert not parses(argv)
