"""Runs the manual's shell examples, and parses the commands of those that cannot run here.

A page's `sh` blocks run in order, under `bash -e`, in one empty folder and with no network.
A block is left out if the line before its fence is `<!-- not run: the reason -->`.
"""

import contextlib
import csv
import io
import itertools
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from huggingface_hub import constants as hub
from PIL import Image

from tests.test_docs import examples
from tests.tiny import ROOT, environment, images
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
BLOCK = re.compile(
    r"^(?P<mark> *<!-- not run: \S[^\n]* -->\n)?(?P<indent> *)```(?:sh|bash)\n(?P<code>.*?)```",
    re.DOTALL | re.MULTILINE,
)

# Most of a small command's time is its start-up. So this function hands a plain `uqjax` to the
# test's own process. With a changed environment, or under another program, it starts a real one.
# The stderr of a command that is handed over goes to pytest, and not to the shell.
PRELUDE = r"""
_exported() { env | grep -Ev '^(_|PWD|OLDPWD|SHLVL)=' | sort; }
_at_start=$(_exported)
uqjax() {
    if [ "$(_exported)" != "$_at_start" ]; then command uqjax "$@"; return; fi
    local call=$(mktemp -d "$DOCS_SCRATCH/call.XXXXXX")
    printf '%s\0' "$PWD" "$@" > "$call/arguments"
    mkfifo "$call/stdout"
    echo "$call" > "/dev/fd/$DOCS_CALLS"
    cat "$call/stdout"
}
trap 'echo "Line $LINENO of the page failed." >&2' ERR
"""
# Every Python that a block starts imports this first.
NO_NETWORK = """
import socket

def refuse(*arguments, **options):
    raise OSError("The manual's examples have no network.")

socket.getaddrinfo = socket.socket.connect = refuse
"""


def commands(text):
    for block in BLOCK.finditer(text):
        for line in re.split(r"\n|&&", block["code"].replace("\\\n", " ")):
            for spelling, name in SPELLINGS.items():
                if match := re.fullmatch(rf"\s*(?:\S*/)?(?:{spelling})(\s.*)?", line):
                    words = shlex.split(f"{name} {match[1] or ''}", comments=True)
                    yield list(itertools.takewhile(lambda w: not re.match(r"\d?[|<>]", w), words))


def script_of(text):
    """Returns the blocks that are to run as one script, with the line numbers of the page."""
    script = ""
    for block in BLOCK.finditer(text):
        if not block["mark"]:
            script += "\n" * (text.count("\n", 0, block.start("code")) - script.count("\n"))
            script += re.sub(f"(?m)^{block['indent']}", "", block["code"])
            script += "(exit $?)\n"  # `bash -e` alone goes on after `false && true`.
    return script


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """Takes the network and any downloaded weights from this process and from its children."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(NO_NETWORK)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path / "site"), str(ROOT)]))

    def refuse(*arguments, **options):
        raise OSError("The manual's examples have no network.")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    for name, value in {"HF_HUB_OFFLINE": True, "HF_HUB_CACHE": str(tmp_path / "hub")}.items():
        monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(hub, name, value)
    # Programs that are not Python get a proxy at a port that we hold, and where nobody listens.
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{dead.getsockname()[1]}"
        proxies = {"http_proxy": proxy, "https_proxy": proxy, "all_proxy": proxy, "no_proxy": ""}
        for name, value in proxies.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        yield


@pytest.fixture
def run_page(tmp_path, offline):
    """Gives a function that runs a page's blocks in `tmp_path / "work"`, and returns the output."""
    for folder in ("bin", "work"):
        (tmp_path / folder).mkdir()
    for name, arguments in {"python": "", "python3": "", "uqjax": "-P -m uqjax"}.items():
        program = tmp_path / "bin" / name
        program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n')
        program.chmod(0o755)

    def run_page(text):
        script, log, (reading, writing) = tmp_path / "page.sh", tmp_path / "log", os.pipe()
        # The prelude takes no line of its own, so that the line numbers hold.
        script.write_text(f'eval "$1"; shift; {script_of(text)}', encoding="utf-8")
        variables = environment(jax.device_count()) | {
            "PATH": os.pathsep.join([str(tmp_path / "bin"), os.environ["PATH"]]),
            "DOCS_SCRATCH": str(tmp_path),
            "DOCS_CALLS": str(writing),
        }
        with log.open("w") as output, os.fdopen(reading) as calls:
            shell = subprocess.Popen(
                ["bash", "-e", script, PRELUDE],
                cwd=tmp_path / "work",
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[writing],
                start_new_session=True,
            )
            os.close(writing)
            try:
                for call in calls:
                    answer(Path(call.rstrip("\n")))
            except BaseException:
                os.killpg(shell.pid, signal.SIGKILL)
                raise
            finally:
                shell.wait()
        assert shell.returncode == 0, log.read_text(encoding="utf-8")
        return log.read_text(encoding="utf-8")

    return run_page


def answer(call):
    """Runs a command that the shell has handed over. It must succeed, even inside a pipeline."""
    folder, *argv, _ = (call / "arguments").read_text(encoding="utf-8").split("\0")
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as stdout:
        try:
            status = main(argv)
        except SystemExit as stop:  # As for `uqjax train --help`.
            status = stop.code
    assert status == 0, f"uqjax {shlex.join(argv)} failed. Its message is in the captured stderr."
    with contextlib.suppress(BrokenPipeError):  # As under `| head`.
        (call / "stdout").write_text(stdout.getvalue(), encoding="utf-8")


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


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if script_of(p.read_text(encoding="utf-8"))], ids=lambda p: p.name
)
def test_a_pages_examples_run(run_page, page):
    assert "Traceback" not in run_page(page.read_text(encoding="utf-8"))


@pytest.mark.slow
def test_the_tutorial_runs_on_a_stand_in(run_page, tmp_path, monkeypatch, capsys):
    """Tiny images and a tiny network take the place of the photos and the download."""
    monkeypatch.chdir(tmp_path / "work")
    data = images(channels=3)
    for split in ("train", "test"):
        for number, (x, y) in enumerate(zip(data[f"x_{split}"], data[f"y_{split}"], strict=True)):
            (folder := Path("flowers", split, f"kind{y}")).mkdir(parents=True, exist_ok=True)
            Image.fromarray(x).save(folder / f"{number}.png")
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    stand_in = "--method=sub_ensemble --model=mlp --epochs=2 --image_size=6"
    page = page.replace("--init=facebook/dinov2-small", stand_in)
    run_page(re.sub(r"<!-- not run: needs .*\n", "", page))

    plot, classify = examples("docs/tutorial.md")
    exec(plot, {})
    assert Path("flowers.png").exists()
    with Path("predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    monkeypatch.setattr(sys, "argv", ["", *(f"flowers/test/{row['name']}" for row in rows)])
    capsys.readouterr()
    exec(classify, {})
    answers = re.findall(r": (.*) \(confidence (.*)\)", capsys.readouterr().out)
    assert len(rows) == len(data["y_test"])
    for row, (said, confidence) in zip(rows, answers, strict=True):
        assert said == ("not sure" if row["abstain"] == "true" else row["class"])
        assert float(confidence) == pytest.approx(float(row["confidence"]), abs=1e-3)
