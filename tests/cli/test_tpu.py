import os
import shlex
import subprocess
import tarfile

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


def test_the_launch_script_passes_flags_as_text(tmp_path):
    (gcloud := tmp_path / "gcloud").write_text(
        '#!/bin/bash\nif [ "$4" = scp ]; then cp "$7" "$OUT/sent.tgz"; fi\n'
        'echo "${@: -1}" > "$OUT/last"'
    )
    gcloud.chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "OUT": str(tmp_path)}
    launch = [tiny.ROOT / "train/launch_tpu.sh", "pod", "zone"]
    flags = ["--workdir=gs://b/a run", "--train_split=train[:10%]", "--target=$(id);'"]
    subprocess.run([*launch, *flags], env=env, check=True)
    command = (tmp_path / "last").read_text().removeprefix("--command=")
    assert shlex.split(command)[1:] == ["train", "--distributed", *flags]
    with tarfile.open(tmp_path / "sent.tgz") as sent:
        assert {"pyproject.toml", "uqjax/cli/train.py"} <= set(sent.getnames())
    assert subprocess.run([*launch, "--workdir=local"], env=env, check=False).returncode == 2
