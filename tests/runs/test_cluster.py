"""Other numbers of devices and processes, each in a process of its own."""

import json
import re
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

from tests import tiny

COMMON = {"model": "resnet8", "epochs": 2, "batch_size": 16, "shift": 1, "num_samples": 3}
METHODS = {
    "mcsd": {"method": "mcsd"},
    "sub_ensemble": {"method": "sub_ensemble", "num_members": 3, "heads_together": True},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("images"), tiny.images()
    for i, (image, label) in enumerate(zip(data["x_train"], data["y_train"], strict=True)):
        (folder / str(label)).mkdir(exist_ok=True)
        Image.fromarray(image[..., 0]).save(folder / f"{label}/{i}.png")
    return folder


def history(workdir):
    lines = (workdir / "history.jsonl").read_text().splitlines()
    return [[record["loss"], record["validation_nll"]] for record in map(json.loads, lines)]


def assert_same_figures(results, workdir, flags, tmp_path):
    expected = tiny.command("train", "--json", **flags, workdir=tmp_path / "plain").json
    assert results["num_examples"] == expected["num_examples"] == 14
    assert results["nll"] == pytest.approx(expected["nll"], rel=1e-3)
    np.testing.assert_allclose(history(workdir), history(tmp_path / "plain"), rtol=1e-3)


@pytest.mark.slow
def test_two_streaming_processes_stop_together_and_one_resumes(folder, tmp_path):
    flags, workdir = COMMON | METHODS["mcsd"] | {"dataset": folder}, tmp_path / "run"
    with socket.create_server(("127.0.0.1", 0)) as free:
        cluster = {"coordinator": f"127.0.0.1:{free.getsockname()[1]}", "num_processes": 2}
    cluster |= {"workdir": workdir, "stream": True, "checkpoint_seconds": 0}
    jobs = [tiny.start("train", devices=2, **flags, **cluster, process_id=i) for i in range(2)]
    try:
        while jobs[1].poll() is None and not any(workdir.glob("checkpoints/*")):
            time.sleep(0.005)
        jobs[1].terminate()  # Not the one that writes.
        outputs = [job.communicate(timeout=120) for job in jobs]
    finally:
        for job in jobs:
            job.kill()
    assert [job.returncode for job in jobs] == [128 + signal.SIGTERM] * 2, outputs
    assert "4 cpu in 2 processes" in outputs[0][1]
    assert "method" not in outputs[1][1]
    resumed = tiny.command("train", "--json", **flags, workdir=workdir)
    assert re.search("Resuming at step [1-6] of 6", resumed.stderr)
    assert_same_figures(resumed.json, workdir, flags, tmp_path)


@pytest.mark.slow
def test_heads_spread_over_devices(folder, tmp_path):
    flags, workdir = COMMON | METHODS["sub_ensemble"] | {"dataset": folder}, tmp_path / "run"
    job = tiny.start("train", "--json", devices=4, spread_members=True, workdir=workdir, **flags)
    stdout, stderr = job.communicate()
    assert "on 4 cpu" in stderr
    assert_same_figures(json.loads(stdout), workdir, flags, tmp_path)
    reopened = tiny.command("evaluate", "--json", workdir=workdir).json
    assert reopened["nll"] == pytest.approx(json.loads(stdout)["nll"], rel=1e-5)


@pytest.mark.slow
def test_no_batch_is_gathered():
    script = """if True:
        import uqjax
        from tests import tiny
        from uqjax.runs.ahead_of_time import programs
        job = tiny.job(uqjax.methods.MCSD(), "resnet8", tiny.images(), batch_size=56, shift=1)
        print(programs(job, None)["training"]().as_text())
    """
    options = {"cwd": tiny.ROOT, "env": tiny.environment(8), "text": True}
    program = subprocess.check_output([sys.executable, "-c", script], **options)
    assert "all-reduce" in program
    assert "all-gather" not in program
    assert "f32[7,8,8,16]" in program
    assert "[56,8,8," not in program


def skipping(what, devices):
    command = [sys.executable, "-m", "tests.runs.skipping_on_devices", what]
    return json.loads(
        subprocess.check_output(command, cwd=tiny.ROOT, env=tiny.environment(devices))
    )


@pytest.mark.slow
def test_dropped_blocks_are_skipped_within_each_device():
    found = skipping("programs", 4)
    assert found["training"]["sent"] == []
    assert 8 in found["training"]["batches"]  # The last block has half of a device's 16 images.
    # Only the logits are gathered. A device has 1,024 small images, or 768 large ones.
    assert found["vmap"] == {"sent": ["4096,50,3"], "batches": [13 * 1024]}
    assert found["tree"] == {"sent": ["3072,50,3"], "batches": [2 * 768]}


@pytest.mark.slow
def test_skipping_gives_the_same_weights_where_groups_span_devices():
    assert skipping("weights", 4) == pytest.approx(skipping("weights", 1), rel=1e-3, abs=1e-3)


def test_cluster_flags_go_together():
    assert "together" in tiny.command("train", coordinator="127.0.0.1:1", process_id=0).message
