"""train/launch_tpu.sh on a pod of two hosts, which are folders of this machine."""

import json
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import chex
import pytest

import uqjax
from tests import tiny

pytestmark = pytest.mark.slow

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a TPU VM runs Linux")

# In place of an installation, `uqjax` notes its start and runs the source that was sent.
UV = """#!/bin/bash
[ "$1" = venv ] && sleep 0.6 && mkdir -p "$4/bin" && cp "$POD/uqjax" "$4/bin/"
[ -z "$NO_PACKAGES" ] || { echo "$NO_PACKAGES"; exit 1; }
"""
UQJAX = f"""#!/bin/bash
printf '%s\\0' "$@" >> "$HOME/started"
PYTHONPATH=$HOME/.uqjax/source exec ${{PROGRAM:-{shlex.quote(sys.executable)} -m uqjax}} "$@"
"""


@pytest.fixture
def launch(tmp_path):
    gcloud = shlex.join([sys.executable, str(Path(__file__).with_name("gcloud.py"))])
    programs = {"gcloud": f'#!/bin/bash\nexec {gcloud} "$@"', "uv": UV, "uqjax": UQJAX}
    for name, text in programs.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    for host in ("host0", "host1"):
        (tmp_path / host).mkdir()

    def start(*arguments, **variables):
        with socket.create_server(("127.0.0.1", 0)) as free:
            variables |= {"POD": str(tmp_path), "PORT": str(free.getsockname()[1])}
        environment = tiny.environment(1) | variables
        environment["PATH"] = f"{tmp_path}:{environment['PATH']}"
        command = [tiny.ROOT / "train/launch_tpu.sh", "pod", "zone", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=environment, text=True, **pipes)

    yield start
    ended(start("stop"))


def ended(process):
    stdout, stderr = process.communicate(timeout=300)
    return tiny.Outcome(process.returncode, stdout, stderr)


def starts(tmp_path):
    return [(host / "started").read_text().count("train\0") for host in tmp_path.glob("host*")]


@pytest.mark.slow
def test_dropped_connections_and_a_stop_change_no_weight(launch, tmp_path):
    data = tiny.saved(tmp_path / "blobs.npz", tiny.blobs())
    flags = ["--method=mc_dropout", "--model=mlp", "--epochs=30", f"--dataset={data}", "--json"]
    flags += ["--num_samples=2", "--checkpoint_seconds=0"]
    undisturbed = ended(launch(*flags, f"--workdir={tmp_path}/calm")).json
    assert starts(tmp_path) == [1, 1]

    flags.append(f"--workdir={tmp_path}/rough")
    first = launch(*flags, DROP="install start follow")
    while first.poll() is None and not any(tmp_path.glob("rough/checkpoints/*")):
        time.sleep(0.01)
    assert ended(launch("stop")).stdout.count("ended with status 143") == 2
    assert ended(first).stderr.count("Retrying") == 3
    assert starts(tmp_path) == [2, 2]

    resumed = ended(launch(*flags, DROP="install start follow"))
    assert "Resuming at step" in resumed.stderr
    assert resumed.json["nll"] == undisturbed["nll"]
    assert starts(tmp_path) == [3, 3]
    chex.assert_trees_all_equal(uqjax.load(tmp_path / "rough"), uqjax.load(tmp_path / "calm"))
    assert json.loads(ended(launch("follow")).stdout) == resumed.json


def test_a_running_job_outlives_its_launcher_and_is_not_started_twice(launch, tmp_path):
    assert ended(launch("status")).stdout.count("no job has been started") == 2
    (tmp_path / "idle").write_text("trap '' TERM; exec sleep 200")
    flags = ["--workdir=gs://b/a run", "--train_split=train[:10%]", "--target=$(id);'"]
    first = launch(*flags, PROGRAM=f"bash {tmp_path}/idle")
    assert "has started" in first.stderr.readline()
    first.kill()

    second = ended(launch(*flags))
    assert (second.status, second.stderr.count("already running")) == (2, 2)
    assert ended(launch("status")).stdout.count("is running") == 2
    given = (tmp_path / "host1/started").read_text().split("\0")[:-1]
    assert given == ["train", "--distributed", *flags]
    assert ended(launch("stop", UQJAX_STOP_SECONDS="0.3")).stdout.count("was killed") == 2
    ended(first)


def test_a_failed_installation_starts_nothing(launch, tmp_path):
    failed = ended(launch("--workdir=gs://b/run", NO_PACKAGES="The index is down."))
    assert failed.status == 2
    assert "The index is down." in failed.stderr
    assert not any(tmp_path.glob("host*/started"))


@pytest.mark.parametrize("argument", ["--workdir=local", "halt"])
def test_the_usage(launch, argument):
    refused = ended(launch(argument))
    assert (refused.status, refused.stderr[:6]) == (2, "usage:")
