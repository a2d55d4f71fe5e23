"""What differs on a cluster, on Colab and on slow storage."""

import io
import threading
import warnings

import jax
import numpy as np
import pytest
from PIL import Image

from tests import tiny
from uqjax.core.rows import row_hashes
from uqjax.inputs import lazy
from uqjax.inputs.lazy import EncodedImages
from uqjax.machine import fallback, hosts
from uqjax.machine.slurm import own_gpus


@pytest.fixture
def joins(monkeypatch):
    """Records each attempt to join a cluster, and puts back the setting that joining changes."""
    calls, before = [], jax.config.values["jax_enable_preemption_service"]
    monkeypatch.setattr(jax.distributed, "initialize", lambda **given: calls.append(given))
    yield calls
    jax.config.update("jax_enable_preemption_service", before)


@pytest.mark.parametrize(
    ("layout", "node", "task", "visible", "per_task", "expected"),
    [
        ("1", 0, 0, "0,1,2,3", "", [0, 1, 2, 3]),
        ("1(x2)", 1, 0, "4,5", "", [0, 1]),
        ("4", 0, 2, "0,1,2,3", "", [2]),
        ("2(x2),1", 1, 1, "0,1,2,3", "", [2, 3]),
        ("2(x2),1", 2, 0, "0,1,2,3", "", [0, 1, 2, 3]),
        ("2", 0, 1, "2,3", "a100:2", [0, 1]),
        ("4", 0, 3, "3", "", [0]),
        ("2", 0, 1, "", "", None),
    ],
)
def test_slurm_tasks_share_all_gpus(
    joins, monkeypatch, layout, node, task, visible, per_task, expected
):
    slurm = {"STEP_TASKS_PER_NODE": layout, "NODEID": node, "LOCALID": task}
    for name, value in (slurm | {"GPUS_PER_TASK": per_task}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    hosts.connect(None, None, None)
    assert joins == [{"local_device_ids": expected}]


def test_a_task_that_sees_only_some_of_its_nodes_gpus_uses_them_all(monkeypatch):
    for name, value in {"STEP_TASKS_PER_NODE": "4", "NODEID": "0", "GPUS_ON_NODE": "8"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    assert own_gpus() == [0, 1]


def test_gpus_that_cannot_be_shared_equally(joins, monkeypatch):
    for name, value in {"STEP_TASKS_PER_NODE": "3", "NODEID": "0", "LOCALID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3")
    assert "4 GPUs of this node cannot be shared" in tiny.command("train", "--distributed").message
    assert joins == []


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Gives the machine these files, and JAX's plugins these versions."""
    if jax.default_backend() != "cpu":
        pytest.skip("JAX has found a real accelerator")
    platforms = jax.config.jax_platforms
    jax.config.update("jax_platforms", None)
    monkeypatch.setattr(fallback, "ROOT", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def equip(files, **plugins):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(fallback, "_version_of", plugins.get)
        fallback.warn_of_unused_accelerator.cache_clear()

    yield equip
    jax.config.update("jax_platforms", platforms)


GPU, PCI = {"dev/nvidia0": ""}, "sys/bus/pci/devices/0000:00:04.0"
TPU = {f"{PCI}/vendor": "0x1ae0\n", f"{PCI}/class": "0xff0000\n"}


@pytest.mark.parametrize(
    ("files", "plugins", "message"),
    [
        (GPU, {}, r"NVIDIA GPU.*jax-cuda12-plugin is not installed.*jax\[cuda12\]=="),
        (GPU, {"cuda13": "0.7.2"}, r"plugin 0.7.2 does not match jaxlib.*jax\[cuda13\]=="),
        (TPU, {}, r"a TPU.*libtpu is not installed.*jax\[tpu\]=="),
        (TPU, {"tpu": "0.0.21"}, "libtpu 0.0.21 did not start.*JAX_PLATFORMS=tpu"),
    ],
)
def test_an_unused_accelerator_is_named_with_its_cure(machine, files, plugins, message):
    machine(files, **plugins)
    with pytest.warns(UserWarning, match=message):
        fallback.warn_of_unused_accelerator()


def test_no_warning_for_a_network_card_or_a_chosen_cpu(machine):
    with warnings.catch_warnings(action="error"):
        machine(TPU | {f"{PCI}/class": "0x020000\n"})
        fallback.warn_of_unused_accelerator()
        jax.config.update("jax_platforms", "cpu")
        machine(GPU)
        fallback.warn_of_unused_accelerator()


@pytest.mark.slow
def test_every_command_warns_once(machine, tmp_path):
    data, run = tiny.saved(tmp_path / "blobs.npz", tiny.blobs()), tmp_path / "run"
    np.save(tmp_path / "inputs.npy", tiny.blobs()["x_test"])
    model = {"method": "mc_dropout", "model": "mlp", "epochs": 1, "dataset": data}
    for arguments, flags in [
        (["train"], model | {"workdir": run}),
        (["evaluate"], {"workdir": run}),
        (["predict"], {"workdir": run, "inputs": tmp_path / "inputs.npy", "output": run / "p.csv"}),
        (["tune", "--rates", "0.1"], {"workdir": run}),
        (["score", f"{run}/predictions.npz"], {}),
        (["compare", str(run)], {}),
    ]:
        machine(GPU)
        outcome = tiny.command(*arguments, **flags)
        assert (outcome.status, outcome.stderr.count("runs on the CPU")) == (0, 1), arguments


def test_every_pass_over_the_files_reads_many_at_once():
    pixels = tiny.images(count=67)["x_train"]
    # A read returns only once 16 are under way, and each pass reads all 48 files.
    together = threading.Barrier(16, timeout=30)

    def slow_read(row):
        together.wait()
        Image.fromarray(pixels[row, ..., 0]).save(file := io.BytesIO(), "png")
        return file.getvalue()

    source = EncodedImages([f"{row}.png" for row in range(48)], slow_read)
    images = lazy.LazyImages(source, lazy.natural_layout(source))
    np.testing.assert_array_equal(lazy.in_memory(images), pixels)
    assert len(set(row_hashes(images))) == 48
