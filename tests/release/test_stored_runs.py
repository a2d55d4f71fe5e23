"""Runs as each format version stored them. They were trained on built-in or generated data.

Beside a run's own files, `command.txt` has the flags that began it. `expected.npz` has some inputs
and the samples that the finished run gave for them, in the version that stored it. `expected.csv`
is what `predict` wrote then, for those inputs or for `inputs.csv`.
"""

import contextlib
import csv
import json
import shlex
import shutil

import flax.linen as nn
import jax
import numpy as np
import pytest

import uqjax
from tests.tiny import ROOT, command, slow_except
from uqjax.layers import Residual
from uqjax.methods import MCSD, SubEnsemble
from uqjax.runs.calibration_files import write_decisions
from uqjax.runs.config import upgrade_config
from uqjax.runs.migrations import FORMAT_VERSION
from uqjax.runs.results import stored_results
from uqjax.settings import Training
from uqjax.training import defaults

STORED = ROOT / "tests/runs/stored"
QUICK = [STORED / name for name in ("v1/table", "v1/sub_ensemble", "v2/mcsd", "v2/table")]


def runs_with(file):
    workdirs = sorted(path.parent for path in STORED.glob(f"*/*/{file}"))
    quick = [path for path in workdirs if path in QUICK]
    return pytest.mark.parametrize(
        "workdir", slow_except(workdirs, *quick), ids=lambda p: f"{p.parent.name}-{p.name}"
    )


def assert_samples_as_stored(workdir):
    expected = np.load(workdir / "expected.npz")
    samples = uqjax.sample(uqjax.load(workdir), expected["inputs"], key=jax.random.key(7))
    np.testing.assert_allclose(np.asarray(samples), expected["samples"], rtol=1e-3, atol=1e-4)


def repeat_command(workdir, copy):
    """Repeats the command that began a stored run, on a copy of the run."""
    shutil.copytree(workdir, copy)
    with contextlib.chdir(workdir if (workdir / "data.csv").exists() else workdir.parent):
        return command("train", *shlex.split((workdir / "command.txt").read_text()), workdir=copy)


def read_history(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_every_format_has_its_runs():
    assert {path.name for path in STORED.iterdir()} == {f"v{v + 1}" for v in range(FORMAT_VERSION)}


@runs_with("results.json")
def test_a_stored_run_gives_its_stored_figures(workdir):
    then = json.loads((workdir / "results.json").read_text())
    moved = {"dataset": data} if (data := workdir / "data.csv").exists() else {}
    sampling = {"num_samples": then["num_samples"]}
    now = command("evaluate", "--json", workdir=workdir, **moved, **sampling).json
    noise_free = then.get("noise_free", {})
    assert now.get("noise_free", {}) == pytest.approx(noise_free, rel=1e-4, abs=1e-5)
    assert now["nll"] == pytest.approx(then["nll"], rel=1e-4)
    assert now["test_sha256"] == then["test_sha256"]
    assert len(stored_results(workdir)[0].targets) == then["num_examples"]
    if (workdir / "expected.npz").exists():
        assert_samples_as_stored(workdir)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["v1/init", "v1/prices", "v1/mcsd", "v2/table", "v2/swag"])
def test_the_command_of_a_finished_run_knows_it_again(name, tmp_path):
    assert "finished already" in repeat_command(STORED / name, tmp_path / "run").stderr


def change_defaults(monkeypatch):
    """Changes a default of each kind, as a later version might."""
    monkeypatch.setattr(defaults, "_SGD_RATE", 0.5)
    monkeypatch.setattr(defaults, "_ADAM_RATE", 0.5)
    for name in ("digits", "diabetes"):
        changed = {
            "epochs": 2,
            "batch_size": 8,
            "schedule": "step",
            "weight_decay": 0.1,
            "shift": 0,
        }
        monkeypatch.setitem(defaults._BY_DATASET, name, changed)
    monkeypatch.setattr(MCSD, "default_rate", lambda self, num_blocks: 0.7)
    monkeypatch.setattr(Training, "validation_fraction", 0.3)
    for owner, name, value in [(SubEnsemble, "head_depth", 2), (Training, "momentum", 0.5)]:
        monkeypatch.setitem(owner.__init__.__kwdefaults__, name, value)


@pytest.mark.slow
@pytest.mark.parametrize("new_defaults", [False, True])
@runs_with("checkpoints")
def test_an_unfinished_run_ends_as_it_would_have(workdir, new_defaults, tmp_path, monkeypatch):
    if new_defaults:
        change_defaults(monkeypatch)
    outcome = repeat_command(workdir, copy := tmp_path / "run")
    assert "Resuming at step" in outcome.stderr
    assert_samples_as_stored(copy)
    expected = read_history(copy / "expected.jsonl")
    assert read_history(copy / "history.jsonl") == [pytest.approx(r, rel=1e-3) for r in expected]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mcsd", "init"])
def test_a_run_that_is_migrated_in_place_stays_the_same(name, tmp_path):
    run = shutil.copytree(STORED / "v1" / name, tmp_path / "run")
    before = uqjax.load(run).spec
    upgrade_config(run)
    assert json.loads((run / "config.json").read_text())["format_version"] == FORMAT_VERSION
    assert (uqjax.load(run).spec, uqjax.load(run).spec.settings) == (before, before.settings)
    assert_samples_as_stored(run)


def read_columns(path):
    with path.open(newline="") as file:
        return {name: cells for name, *cells in zip(*csv.reader(file), strict=True)}


@runs_with("expected.csv")
def test_a_stored_run_predicts_as_it_did(workdir, tmp_path):
    if not (inputs := workdir / "inputs.csv").exists():
        np.save(inputs := tmp_path / "x.npy", np.load(workdir / "expected.npz")["inputs"])
    run, output = workdir, tmp_path / "out.csv"
    if (workdir / "checkpoints").exists():
        assert repeat_command(workdir, run := tmp_path / "run").status == 0
    assert command("predict", workdir=run, inputs=inputs, output=output).status == 0
    now, then = read_columns(output), read_columns(workdir / "expected.csv")
    assert list(now)[: len(then)] == list(then)
    for name, cells in then.items():
        if name in ("name", "class", "set", "abstain"):
            assert now[name] == cells
        else:
            found, expected = np.array([now[name], cells], float)
            np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4, err_msg=name)


def test_mirrored_decisions_keep_their_masks_until_their_sampling_changes(tmp_path):
    run = shutil.copytree(STORED / "v2/mcsd", tmp_path / "run")
    model = uqjax.load(run)
    write_decisions(run, model)
    sampling = uqjax.load(run).calibration.sampling
    assert sampling.identity == model.calibration.sampling.identity
    assert sampling.changed(model.spec, num_samples=8, mirror=True).scheme.views_share_masks
    assert not sampling.changed(model.spec, num_samples=16).scheme.views_share_masks


def test_the_command_of_a_run_with_independent_masks_still_opens_it(tmp_path):
    workdir = shutil.copytree(STORED / "v1/digits", tmp_path / "run")
    then = json.loads((workdir / "results.json").read_text())
    flags = {"model": "resnet8", "head_depth": 1, "epochs": 3, "num_samples": then["num_samples"]}
    now = command("train", "--json", method="mcsd", workdir=workdir, **flags).json
    assert now["nll"] == pytest.approx(then["nll"], rel=1e-4)
    refused = command("train", "--stratified", method="mcsd", workdir=workdir, **flags)
    assert "stratified is False there and True here" in refused.message


def test_a_stored_run_of_own_code_opens_given_its_modules():
    """It trained with its own optimiser, loss and augmentation, which prediction does not need."""
    workdir, network = STORED / "v2/own_code", [nn.Dense(8), Residual(nn.Dense(8)), nn.Dense(2)]
    expected, ensemble = np.load(workdir / "expected.npz"), uqjax.load(workdir, network)
    samples = uqjax.sample(ensemble, expected["inputs"], key=jax.random.key(7))
    np.testing.assert_allclose(np.asarray(samples), expected["samples"], rtol=1e-3, atol=1e-4)
    assert ensemble.history == read_history(workdir / "history.jsonl")
