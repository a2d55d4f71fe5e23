import jax
import pytest

from tests import tiny
from uqjax.cli import compile as compile_command


@pytest.mark.parametrize(("memory", "fits"), [(2**30, True), (1000, False)])
def test_compiling_reports_each_program(monkeypatch, memory, fits):
    monkeypatch.setattr(compile_command, "describe_tpu", lambda topology: (jax.devices(), memory))
    flags = {"method": "sub_ensemble", "dataset": "toy", "stream": fits}
    programs = tiny.command("compile", "--json", tpu="v5e:2x2", **flags).json["programs"]
    assert list(programs) == ["training", "training a head", "sampling"]
    # The weights alone take this much.
    assert programs["training"]["peak_bytes"] > 4 * 2 * 64 * 64
    assert {program["fits"] for program in programs.values()} == {fits}


def test_an_unknown_tpu():
    assert "like v5e:2x2" in tiny.command("compile", tpu="v5litepod-4").message
