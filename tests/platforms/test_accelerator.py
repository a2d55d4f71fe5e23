"""The queue's logic, on tasks that cost nothing. `.ci/environments` runs the real ones."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from evaluate.accelerator import checks, plan
from tests import tiny

pytestmark = pytest.mark.slow

# A task notes its start, and then does what the file `orders` says about it.
WORKER = """
import json, os, signal, sys, threading, time
from pathlib import Path
from evaluate.accelerator.worker import _end_with_the_queue

threading.Thread(target=_end_with_the_queue, daemon=True).start()
kind, size, name = sys.argv[1:4]
orders = json.loads(Path("orders").read_text())
result = os.environ.get("UQJAX_QUEUE_PLATFORM")
if kind == "machine":
    hardware = {"device": orders.get("device", "A"), "num_devices": 1, "versions": {}}
    result = {"platform": orders.get("platform", "gpu"), "hardware": hardware, "warnings": []}
    result |= {"checks": ["vmap", "tree"], "races": ["a", "b", "c"]}
else:
    signal.signal(signal.SIGTERM, lambda *_: (Path("saved").touch(), sys.exit(143)))
    with open("started", "a") as file:
        print(f"{kind}/{name}", file=file)
    if orders.get(f"{kind}/{name}") == "fail":
        sys.exit("It differs.")
    while orders.get(f"{kind}/{name}") == "hang":
        time.sleep(0.01)
Path(sys.argv[-1]).write_text(json.dumps(result))
"""
QUEUE = """
import sys
from evaluate.accelerator import __main__, plan

plan.worker = lambda *arguments: [sys.executable, "worker.py", *arguments]
status = __main__.main()
assert "jax" not in sys.modules
sys.exit(status)
"""
RACES = ["race/a", "race/b", "race/c"]
NAMES = "mcsd_tables sub_ensembles all_methods all_methods-wrn28_10 from_scratch mcsd_tables-full"
EXPERIMENTS = [f"experiment/{name}" for name in NAMES.split()]


@pytest.fixture
def queue(tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)

    def start(orders, *flags):
        (tmp_path / "orders").write_text(json.dumps(orders))
        (tmp_path / "started").write_text("")
        command = [sys.executable, "-c", QUEUE, "--output=out.json", "--lanes=1", *flags]
        options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tiny.ROOT)}}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, text=True, **options, **pipes)

    return start


def started(tmp_path):
    return (tmp_path / "started").read_text().split()


def test_a_killed_queue_goes_on(queue, tmp_path):
    with queue({"check/vmap": "fail", "race/b": "hang"}) as first:
        while first.poll() is None and "race/b" not in started(tmp_path):
            time.sleep(0.01)
        first.send_signal(signal.SIGKILL)
    second = queue({})
    assert "10 done, 1 failed, 0 left" in second.communicate()[0]
    assert (second.returncode, started(tmp_path)) == (1, RACES[1:] + EXPERIMENTS)
    assert (tmp_path / "saved").exists()
    outcomes = json.loads((tmp_path / "out.json").read_text())["tasks"]
    assert outcomes["check/vmap"]["error"].endswith("It differs.")
    assert [outcomes[name]["result"] for name in ("check/tree", *RACES)] == ["gpu"] * 4

    assert "11 done, 0 failed" in queue({}, "--retry").communicate()[0]
    assert started(tmp_path) == ["check/vmap"]
    assert "another device" in queue({"device": "B"}).communicate()[0]


def test_at_the_deadline_a_task_saves_and_is_left(queue, tmp_path):
    stopped = queue({"check/vmap": "hang"}, "--minutes=0.15")
    assert "0 done, 0 failed, 11 left" in stopped.communicate(timeout=60)[0]
    assert (stopped.returncode, started(tmp_path)) == (0, ["check/vmap"])
    assert (tmp_path / "saved").exists()


def test_bad_input_starts_nothing(queue, tmp_path):
    in_new_workdir = "--output=runs/accelerator/full/out.json"
    assert "--size=tiny" in queue({"platform": "cpu"}, in_new_workdir).communicate()[0]
    (tmp_path / "out.json").write_text("mine")
    refused = queue({})
    refused.communicate()
    assert (refused.returncode, (tmp_path / "out.json").read_text()) == (2, "mine")
    assert started(tmp_path) == []


def test_races_compile_side_by_side_and_are_timed_alone():
    machine = {"platform": "gpu", "checks": ["tree"], "races": ["a", "b", "c"]}
    stages = plan.stages(machine, "full", {"cifar10": "c.npz", "mnist": "m.npz"}, 2, {})
    assert [[task.name for task in stage] for stage in stages] == [
        ["check/tree"],
        *(["compile/a", "compile/b"], ["race/a"], ["race/b"], ["compile/c"], ["race/c"]),
        EXPERIMENTS[:2],
        *([name] for name in EXPERIMENTS[2:]),
    ]


@pytest.mark.parametrize("fast", [1.01, np.nan])
def test_a_check_fails_on_a_gap(monkeypatch, fast):
    monkeypatch.setitem(checks.CHECKS, "tree", lambda _: [("The tree", "float32", fast, 1.0)])
    with pytest.raises(SystemExit, match="The tree in float32 differs"):
        checks.run("tree", is_tiny=True)
