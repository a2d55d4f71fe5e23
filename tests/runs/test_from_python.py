"""Python and the commands make and open the same runs."""

import functools
import json

import chex
import jax
import numpy as np
import pytest
from PIL import Image

import uqjax
from tests import tiny
from tests.tiny import KEY, command, contents
from uqjax import InputError
from uqjax.machine import progress
from uqjax.methods.registry import all_methods
from uqjax.sampling.sample import _compiled

DATA = tiny.blobs()
fit = functools.partial(uqjax.fit, key=KEY, progress=False)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return tiny.saved(tmp_path_factory.mktemp("data") / "blobs.npz", DATA)


@pytest.fixture(scope="module")
def small():
    return fit("sub_ensemble", "mlp", DATA, epochs=2, num_members=2)


def assert_same(ensemble, workdir):
    stored = uqjax.load(workdir)
    chex.assert_trees_all_equal(ensemble, stored)
    assert ensemble.spec.settings == stored.spec.settings
    assert ensemble.history == stored.history


@pytest.mark.parametrize("method", tiny.slow_except(all_methods(), "mc_dropout"))
def test_fit_and_the_command_give_the_same_bits(method, tmp_path):
    data = {name: DATA[name] for name in ("x_train", "y_train")}  # Scoring would only take time.
    dataset = tiny.saved(tmp_path / "data.npz", data)
    options = {"epochs": 2, "num_members": 2, "validation_fraction": 0.2, "optimizer": "sgd"}
    options["test_fraction"] = 0.0
    if method == "swag":  # These few steps leave no room for the usual 20 iterates.
        options |= {"num_iterates": 2, "num_draws": 2}
    # The default model is slow to compile. These need its blocks, or work on its BatchNorm.
    model = None if method in ("mcsd", "sbn", "swag") else "mlp"
    flags = options | ({"model": model} if model else {})
    command("train", method=method, dataset=dataset, seed=3, **flags, workdir=tmp_path / "a")
    first = fit(method, model, data, key=jax.random.key(3), **options)
    assert_same(first, tmp_path / "a")

    # Fine-tuning inherits the method's options, and adding members the training settings too.
    for name, options in {"tuned": {"epochs": 1}, "grown": {"num_members": 3}}.items():
        command("train", method=method, init=tmp_path / "a", **options, workdir=tmp_path / name)
        assert_same(fit(method, None, data, init=first, **options), tmp_path / name)
    assert_same(fit(method, None, None, init=tmp_path / "a", num_members=3), tmp_path / "grown")


def test_the_command_resumes_what_python_began_with_any_key(dataset, tmp_path, monkeypatch):
    options = {"key": jax.random.split(KEY)[1], "epochs": 3, "schedule": "step"}
    with monkeypatch.context() as patch:
        tiny.interrupt_after(patch, rows=1)
        with pytest.raises(KeyboardInterrupt):
            fit("mc_dropout", "mlp", dataset, workdir=tmp_path, **options)
    assert "Resuming at step 4" in command("train", workdir=tmp_path).stderr
    assert_same(fit("mc_dropout", "mlp", DATA, **options), tmp_path)
    with pytest.raises(InputError, match="seed is"):
        fit("mc_dropout", "mlp", DATA, workdir=tmp_path)


def test_a_saved_ensemble_opens_in_every_command(small, dataset, tmp_path):
    uqjax.save(jax.device_get(small), run := tmp_path / "run")
    assert_same(small, run)
    assert "Give the data again" in command("evaluate", workdir=run).message
    results = command("evaluate", "--json", "--calibrate", workdir=run, dataset=dataset).json
    assert results["nll"] == pytest.approx(uqjax.evaluate(small, DATA, key=KEY)["nll"])
    assert command("predict", workdir=run, inputs=dataset, output=tmp_path / "out.csv").status == 0
    assert (
        command("compare", str(run), "--json", dataset=dataset).json["rows"][0]["nll"]
        == results["nll"]
    )
    assert "finished already" in command("train", workdir=run, dataset=dataset).stderr


def test_save_replaces_nothing(small, tmp_path):
    uqjax.save(small, tmp_path)
    before = contents(tmp_path)
    uqjax.save(small, tmp_path)
    with pytest.raises(InputError, match="another model"):
        uqjax.save(jax.tree.map(lambda x: x + 1, small), tmp_path)
    with pytest.raises(InputError, match="is not a run"):
        uqjax.save(small, tmp_path / "model")
    assert contents(tmp_path) == before


def test_another_seed_compiles_nothing_and_never_gets_the_wrong_history(small):
    other = fit("sub_ensemble", "mlp", DATA, epochs=1, num_members=2, key=jax.random.key(1))
    uqjax.sample(small, DATA["x_test"], key=KEY)
    programs = _compiled(False, False)._cache_size()
    uqjax.sample(jax.device_put(other, jax.tree.leaves(small)[0].sharding), DATA["x_test"], key=KEY)
    assert _compiled(False, False)._cache_size() == programs

    same = jax.jit(lambda ensemble: ensemble)
    same(small)
    with pytest.raises(InputError, match="drops the record"):
        len(same(other).history)
    copy = fit("sub_ensemble", None, DATA, init=same(other), epochs=0)
    chex.assert_trees_all_equal(copy.weights, other.weights)


def test_member_variables_and_features_by_hand(small):
    x = (DATA["x_test"] - small.scaling.mean) / small.scaling.std
    for member, logits in enumerate(uqjax.sample(small, DATA["x_test"], key=KEY)):
        params, hidden = small.member_variables(member)["params"], x
        for layer in (params[name]["linear"] for name in ("dense1", "dense2", "dense3")):
            hidden = np.maximum(hidden @ layer["kernel"] + layer["bias"], 0)
        last = params["output"]["linear"]
        np.testing.assert_allclose(hidden @ last["kernel"] + last["bias"], logits, atol=1e-5)
        if member == 0:
            np.testing.assert_allclose(uqjax.features(small, DATA["x_test"]), hidden, atol=1e-5)
    with pytest.raises(InputError, match="below 2"):
        small.member_variables(2)


def test_each_block_of_a_resnet_has_its_own_variables_and_features_have_no_noise():
    data = tiny.images()
    ensemble = tiny.random_ensemble(uqjax.methods.MCSD(drop_rate=0.5), "resnet14", data)
    variables = ensemble.member_variables(0)
    blocks = [f"stage{stage}_{block}" for stage in (1, 2, 3) for block in (0, 1)]
    assert list(variables["params"]) == ["stem", *blocks, "output"]
    assert variables["params"]["stage2_0"]["branch"]["conv1"]["kernel"].shape == (3, 3, 16, 32)
    chex.assert_trees_all_equal(ensemble.network.from_flax(variables), ensemble.member(0))
    last = variables["params"]["output"]["linear"]
    logits = uqjax.features(ensemble, data["x_test"]) @ last["kernel"] + last["bias"]
    expected = uqjax.sample(ensemble, data["x_test"], key=KEY, sampling_rate=0)[0]
    np.testing.assert_allclose(logits, expected, atol=1e-5)


def test_seeds_report_their_mean_and_spread_and_can_be_extended(dataset, tmp_path):
    flags = {"method": "det", "dataset": dataset, "model": "mlp", "epochs": 2}
    assert "std" in command("train", **flags, seed=4, seeds=2, workdir=tmp_path).stdout
    outcome = command("train", "--json", seeds=3, workdir=tmp_path)
    assert outcome.stderr.count("finished already") == 2
    assert_same(fit("det", "mlp", DATA, epochs=2, key=jax.random.key(6)), tmp_path / "seed-6")
    nlls = [json.loads((tmp_path / f"seed-{s}/results.json").read_text())["nll"] for s in (4, 5, 6)]
    summary = outcome.json["mean"]["nll"], outcome.json["std"]["nll"]
    assert summary == pytest.approx((np.mean(nlls), np.std(nlls, ddof=1)))
    assert uqjax.compare([tmp_path])["rows"][0]["nll_std"] == pytest.approx(summary[1])
    assert "epochs is 2 there" in command("train", seeds=4, epochs=1, workdir=tmp_path).message
    assert "one run for each seed" in command("train", seeds=2, workdir=tmp_path / "seed-4").message


def test_a_preset_is_remembered(dataset, tmp_path):
    flags = {"method": "det", "model": "mlp", "epochs": 1, "workdir": tmp_path}
    command("train", **flags)
    assert (
        "recipe is none there and faces here" in command("train", **flags, recipe="faces").message
    )


@pytest.mark.slow
@pytest.mark.parametrize("shown", [True, False])
def test_progress_false_silences_every_bar(shown, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_LEAST_GAP", 0)
    monkeypatch.setattr(progress, "_MOST_GAP", 0)
    data = tiny.images()
    for i, (image, label) in enumerate(zip(data["x_train"], data["y_train"], strict=True)):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        Image.fromarray(image[..., 0]).save(tmp_path / f"{label}/{i}.png")
    ensemble = fit("sub_ensemble", "mlp", tmp_path, epochs=1, num_members=2, progress=shown)
    printed = capsys.readouterr().err
    assert ("reading images" in printed, "training" in printed, bool(printed)) == (shown,) * 3
    options = {"batch_size": 8, "progress": shown}
    for call in (
        lambda: uqjax.features(ensemble, tmp_path, **options),
        lambda: uqjax.embed(ensemble, tmp_path, key=KEY, **options),
        lambda: uqjax.predict(ensemble, tmp_path, key=KEY, **options),
        lambda: uqjax.evaluate(ensemble, tmp_path, key=KEY, test_split="all", **options),
    ):
        call()
        assert bool(capsys.readouterr().err) == shown
