import json
import shutil
import signal
import threading
import time

import chex
import filelock
import jax.numpy as jnp
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import uqjax
from tests import tiny
from tests.tiny import command, contents
from uqjax import InputError
from uqjax.data.published.records import TFRecordShard
from uqjax.runs import checkpoints
from uqjax.storage import arrays
from uqjax.training import loop

SETTINGS = {"method": "deep_ensemble", "num_members": 3, "model": "mlp", "epochs": 2}


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    dataset = tiny.saved(tmp_path_factory.mktemp("data") / "blobs.npz", tiny.blobs())
    return SETTINGS | {"dataset": dataset, "heads_together": False}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, flags):
    workdir = tmp_path_factory.mktemp("run")
    assert command("train", **flags, workdir=workdir).status == 0
    return workdir


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def interrupted(workdir, flags, monkeypatch, after_records):
    with monkeypatch.context() as patch:
        tiny.interrupt_after(patch, after_records)
        return command("train", **flags, workdir=workdir)


def assert_same_run(workdir, other):
    chex.assert_trees_all_equal(uqjax.load(workdir), uqjax.load(other))
    assert (workdir / "history.jsonl").read_text() == (other / "history.jsonl").read_text()


def test_what_a_run_holds(finished):
    config = json.loads((finished / "config.json").read_text())
    assert (config["format_version"], config["method"]["name"]) == (3, "deep_ensemble")
    history = [json.loads(line) for line in (finished / "history.jsonl").read_text().splitlines()]
    assert [(r["member"], r["epoch"]) for r in history] == [
        (m, e) for m in range(3) for e in (1, 2)
    ]
    assert history[1]["loss"] < history[0]["loss"]
    assert 0 <= history[1]["validation_error"] <= 1
    assert not (finished / "checkpoints").exists()


def test_a_stopped_ensemble_resumes_at_its_member(finished, flags, tmp_path, monkeypatch):
    stopped = interrupted(tmp_path, flags, monkeypatch, after_records=3)
    assert stopped.status == 128 + signal.SIGTERM
    assert f"--workdir={tmp_path}" in stopped.stderr
    assert "has not finished" in command("evaluate", workdir=tmp_path).message

    # The stored choice holds, even where the hardware's default is the other one.
    monkeypatch.setattr("uqjax.training.defaults._is_faster_together", lambda plan: True)
    again = {name: value for name, value in flags.items() if name != "heads_together"}
    assert "Resuming at step 12 of 24" in command("train", **again, workdir=tmp_path).stderr
    assert_same_run(tmp_path, finished)


def test_a_damaged_checkpoint_falls_back_to_the_one_before(finished, flags, tmp_path, monkeypatch):
    interrupted(tmp_path, flags, monkeypatch, after_records=3)
    for path in contents(tmp_path / "checkpoints/12"):
        path.write_bytes(b"")
    resumed = command("train", **flags, workdir=tmp_path)
    assert "going back" in resumed.stderr
    assert "Resuming at step 8" in resumed.stderr
    assert_same_run(tmp_path, finished)


@pytest.mark.slow
def test_a_run_that_is_killed_again_and_again(flags, tmp_path):
    flags, workdir = flags | {"epochs": 100}, tmp_path / "killed"
    command("train", **flags, workdir=tmp_path / "whole")
    for delay in np.random.default_rng(0).uniform(0, 0.15, 3):
        before = set(workdir.glob("checkpoints/*"))
        with tiny.start("train", **flags, checkpoint_seconds=0, workdir=workdir) as job:
            while job.poll() is None and set(workdir.glob("checkpoints/*")) <= before:
                time.sleep(0.002)
            time.sleep(delay)  # From here on, a checkpoint is nearly always being written.
            job.kill()
        assert job.returncode == -signal.SIGKILL
    assert command("train", **flags, workdir=workdir).status == 0
    assert_same_run(workdir, tmp_path / "whole")


def test_sighup_after_sigterm_does_not_end_the_save(finished, flags, tmp_path, monkeypatch):
    make_rows = loop._history_rows

    def shut_down(*arguments):
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGHUP)
        signal.raise_signal(signal.SIGTERM)
        return make_rows(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "_history_rows", shut_down)
        assert command("train", **flags, workdir=tmp_path).status == 128 + signal.SIGTERM
    assert "Resuming at step 4 of 24" in command("train", **flags, workdir=tmp_path).stderr
    assert_same_run(tmp_path, finished)


@pytest.mark.slow
def test_training_outlives_its_stderr(finished, flags, tmp_path):
    with tiny.start("train", "--json", **flags, workdir=tmp_path) as job:
        job.stderr.close()
        assert "nll" in json.loads(job.stdout.read())
    assert job.returncode == 0
    assert_same_run(tmp_path, finished)


@pytest.mark.parametrize(("folder", "steps"), [("drive/MyDrive", {24}), ("disk", {8, 16, 24})])
def test_checkpoints_are_rare_on_drive(flags, tmp_path, monkeypatch, folder, steps):
    saved, save = set(), checkpoints.save_state

    def note_the_step(workdir, state, *rest):
        saved.add(state.step)
        save(workdir, state, *rest)

    monkeypatch.setattr(checkpoints, "save_state", note_the_step)
    assert command("train", **flags, workdir=tmp_path / folder / "run").status == 0
    assert saved == steps if "MyDrive" in folder else saved >= steps


def test_a_full_disk_damages_nothing(finished, flags, tmp_path, monkeypatch):
    interrupted(tmp_path, flags, monkeypatch, after_records=3)
    before = contents(tmp_path)

    def fail_halfway(path, contents):
        path.with_name(f"{path.name}.orbax-checkpoint-tmp").mkdir()
        raise ValueError("RESOURCE_EXHAUSTED: Error writing [OS error 28: No space left on device]")

    with monkeypatch.context() as patch:
        patch.setattr(arrays.ocp, "save", fail_halfway)
        assert "the disk is full" in command("train", **flags, workdir=tmp_path).message
    assert contents(tmp_path) == before
    assert not any(tmp_path.rglob("*tmp*"))
    command("train", **flags, workdir=tmp_path)
    assert_same_run(tmp_path, finished)


def test_training_goes_on_while_a_checkpoint_is_written(flags, tmp_path, monkeypatch):
    save, make_records, second_epoch = checkpoints.save_state, loop._history_rows, threading.Event()

    def note_the_epoch(*arguments):
        records = make_records(*arguments)
        if records[0]["epoch"] == 2:
            second_epoch.set()
        return records

    def slow_save(*arguments):
        assert second_epoch.wait(60)
        save(*arguments)

    monkeypatch.setattr(loop, "_history_rows", note_the_epoch)
    monkeypatch.setattr(checkpoints, "save_state", slow_save)
    assert command("train", **flags, workdir=tmp_path).status == 0


def test_running_out_of_memory_names_the_flag(flags, tmp_path, monkeypatch):
    monkeypatch.setattr(loop.Trainer, "is_finite", lambda *_: jnp.zeros(2**46).sum().item())
    assert "batch_size below 32" in command("train", **flags, workdir=tmp_path).message


def test_tensorboard_has_each_epoch_once(finished, flags, tmp_path, monkeypatch):
    interrupted(tmp_path, flags | {"tensorboard": True}, monkeypatch, after_records=3)
    command("train", "--tensorboard", **flags, workdir=tmp_path)
    shards = map(TFRecordShard, (tmp_path / "tensorboard").iterdir())
    events = [Event.FromString(shard.read(i)) for shard in shards for i in range(len(shard))]
    losses = sorted(
        (value.tag, event.step, value.simple_value)
        for event in events
        for value in event.summary.value
        if value.tag.startswith("loss")
    )
    history = map(json.loads, (finished / "history.jsonl").read_text().splitlines())
    assert losses == [
        (f"loss/member_{r['member']}", r["epoch"], pytest.approx(r["loss"])) for r in history
    ]


def test_a_finished_run_is_not_trained_or_written_again(copy, flags, tmp_path):
    before = contents(copy)
    moved = shutil.copy(flags["dataset"], tmp_path / "moved.npz")
    outcome = command("train", "--json", **flags | {"dataset": moved}, workdir=copy)
    assert "finished already" in outcome.stderr
    assert outcome.json["nll"] == json.loads((copy / "results.json").read_text())["nll"]
    assert contents(copy) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epochs": 3}, "epochs is 2 there and 3 here"),
        ({"seed": 1}, "seed is 0 there and 1 here"),
        ({"method": "mc_dropout"}, "method is deep_ensemble there and mc_dropout here"),
        ({"dataset": "digits"}, "blobs.npz there and digits here"),
    ],
)
def test_other_settings_are_refused(copy, flags, change, message):
    before = contents(copy)
    assert message in command("train", **flags | change, workdir=copy).message
    assert contents(copy) == before


def test_a_folder_with_other_files_is_left_alone(flags, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "is not a run" in command("train", **flags, workdir=tmp_path).message
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_second_writer_is_refused(copy, flags):
    with filelock.FileLock(copy / ".lock"):
        assert "Another process" in command("train", **flags, workdir=copy).message


def test_without_a_workdir_a_fresh_one_is_printed(flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/deep_ensemble-blobs-1").mkdir(parents=True)
    assert "runs/deep_ensemble-blobs-2" in command("train", **flags).stderr
    assert uqjax.load("runs/deep_ensemble-blobs-2").num_members == 3


def test_init_takes_data_and_model_from_a_run_and_leaves_it_alone(copy, tmp_path):
    before, workdir = contents(copy), tmp_path / "more"
    flags = {"method": "deep_ensemble", "num_members": 4, "epochs": 2}
    assert command("train", "--json", **flags, init=copy, workdir=workdir).json["num_members"] == 4
    chex.assert_trees_all_equal(uqjax.load(workdir).member(2), uqjax.load(copy).member(2))
    assert contents(copy) == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 3', '"format_version": 4', "format version 4.* Upgrade uqjax"),
        ('"width": 1', '"width": 2', "does not fit"),
        ('"training"', '"traning"', "damaged"),
        ("{", "[", "damaged"),
    ],
)
def test_a_config_that_cannot_be_used(copy, old, new, message):
    path = copy / "config.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        uqjax.load(copy)


def test_a_damaged_model(copy):
    for path, content in contents(copy / "model").items():
        path.write_bytes(content[: len(content) // 2])
    assert "damaged" in command("evaluate", workdir=copy).message


@pytest.mark.slow
def test_raising_the_members_of_a_run_repeats_its_settings(flags, tmp_path):
    flags = flags | {"method": "sub_ensemble", "num_members": 2, "workdir": tmp_path / "two"}
    command("train", **flags, head_depth="dense2")
    assert "finished already" in command("train", **flags, head_depth=2).stderr
    command(
        "train",
        method="sub_ensemble",
        num_members=3,
        init=tmp_path / "two",
        workdir=tmp_path / "three",
    )
    two, three = (uqjax.load(tmp_path / name) for name in ("two", "three"))
    chex.assert_trees_all_equal(three.member(1), two.member(1))
    assert len((tmp_path / "three/history.jsonl").read_text().splitlines()) == 2
