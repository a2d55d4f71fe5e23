import csv
import json

import jax
import numpy as np
import pytest
from scipy import special
from sklearn.metrics import log_loss

import uqjax
from tests import tiny
from tests.inference import noisy
from tests.tiny import KEY
from uqjax import methods
from uqjax.sampling.samplers import draw_passes

DATA = tiny.images(side=12, channels=3)
X = DATA["x_test"]


def by_hand(model, count):
    """Takes each member's odd passes from the mirrored images, and its even ones as they are."""
    plain, mirrored = (
        uqjax.sample(model, x, key=KEY, num_samples=count) for x in (X, X[:, :, ::-1])
    )
    is_odd = np.arange(count) // model.num_members % 2 == 1
    assert not np.allclose(plain, mirrored, atol=1e-3)
    return np.where(is_odd[:, None, None], mirrored, plain)


@pytest.mark.parametrize(
    ("method", "sampler"),
    [
        (methods.Deterministic(), "loop"),
        (methods.MCSD(drop_rate=0.5, stratified=False), "tree"),
        (methods.MCDropout(num_members=2, head_depth=1), "vmap"),
    ],
)
def test_every_second_pass_of_each_member_sees_the_mirror_image(method, sampler):
    model = tiny.random_ensemble(method, "resnet8", DATA)
    samples = uqjax.sample(model, X, key=KEY, num_samples=8, mirror=True, sampler=sampler)
    np.testing.assert_allclose(samples, by_hand(model, 8), atol=1e-5)


def test_stratified_passes_alternate_between_the_views_too():
    model = tiny.random_ensemble(methods.MCSD(drop_rate=0.5), "resnet8", DATA)
    gates = draw_passes(model, tiny.sampling(model, num_samples=8, mirror=True)).gates
    seen = np.array([model.scaling(x) for x in (X, X[:, :, ::-1])] * 4)
    one_pass = jax.vmap(lambda x, own: model.network.apply(model.member(0), x, gates=own)[0])
    expected = jax.jit(one_pass)(seen, {name: each[:, 0] for name, each in gates.items()})
    samples = uqjax.sample(model, X, key=KEY, num_samples=8, mirror=True)
    np.testing.assert_allclose(samples, expected, atol=1e-5)


def test_further_views_are_small_shifts_that_repeat_the_edge():
    model = tiny.random_ensemble(methods.Deterministic(), "mlp", data := tiny.images(side=32))
    x = data["x_test"]
    padded = np.pad(x, ((0, 0), (3, 3), (3, 3), (0, 0)), "edge")
    views = x, x[:, :, ::-1], padded[:, 2:34, 2:34], padded[:, :, ::-1][:, 4:36, 4:36]
    with pytest.warns(UserWarning, match="trained without flips"):
        found = uqjax.sample(model, x, key=KEY, views=16)
    expected = [uqjax.sample(model, view, key=KEY)[0] for view in views]
    np.testing.assert_allclose(found[:4], expected, atol=1e-5)
    assert len(np.unique(found[:, 0, 0])) == 16
    with pytest.raises(uqjax.InputError, match="below 17, not 17"):
        uqjax.sample(model, x, key=KEY, views=17)
    with pytest.raises(uqjax.InputError, match="views or mirror, not both"):
        uqjax.sample(model, x, key=KEY, views=4, mirror=False)


def test_cached_features_are_mirrored_too(tmp_path):
    model = tiny.random_ensemble(methods.SubEnsemble(num_members=2, head_depth=0), "resnet8", DATA)
    results = uqjax.evaluate(model, DATA, key=KEY, mirror=True, progress=False)
    mean = special.softmax(np.float64(by_hand(model, 4)), axis=-1).mean(axis=0)
    assert any((tmp_path / "cache").iterdir())
    assert results["num_samples"] == 4
    assert results["nll"] == pytest.approx(log_loss(DATA["y_test"], mean), abs=1e-5)


def test_what_cannot_be_mirrored_is_refused():
    table = tiny.random_ensemble(methods.Deterministic(), "mlp", tiny.blobs())
    with pytest.raises(uqjax.InputError, match="mirror are for images"):
        uqjax.sample(table, tiny.blobs()["x_test"], key=KEY, mirror=True)
    grey = tiny.random_ensemble(methods.Deterministic(), "resnet8", tiny.images())
    with (
        pytest.warns(UserWarning, match="trained without flips"),
        pytest.raises(uqjax.InputError, match="Use 4, not 3"),
    ):
        uqjax.sample(grey, tiny.images()["x_test"], key=KEY, mirror=True, num_samples=3)


@pytest.mark.slow
def test_decisions_hold_for_the_views_that_they_were_fitted_with(tmp_path):
    data, run, output = tiny.saved(tmp_path / "d.npz", DATA), tmp_path / "run", tmp_path / "out.csv"
    flags = {"method": "deterministic", "model": "resnet8", "epochs": 1, "workdir": run}
    assert tiny.command("train", "--json", "--mirror", dataset=data, **flags).json["mirror"]
    config = run / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 1}))
    fitted = tiny.command("evaluate", "--json", "--mirror", "--calibrate", workdir=run).json
    assert json.loads((run / "decisions.json").read_text())["mirror"]
    assert json.loads(config.read_text())["format_version"] == 3  # Older code cannot apply them.

    assert tiny.command("predict", workdir=run, inputs=data, output=output).status == 0
    scaled = noisy.scaled(by_hand(uqjax.load(run), 2), **fitted["decisions"]["scaling"]["fitted"])
    written = [float(row["confidence"]) for row in csv.DictReader(output.read_text().splitlines())]
    np.testing.assert_allclose(written, scaled.max(axis=1), atol=1e-4)
    other = tiny.command("predict", workdir=run, inputs=data, output=output, mirror="false")
    assert "with the run's scaling" in other.stderr

    flags |= {"workdir": tmp_path / "unmirrored", "seed": 1}
    assert tiny.command("train", dataset=data, **flags).status == 0
    runs = str(run), str(flags["workdir"])
    assert "different numbers of views" in tiny.command("compare", *runs).stderr
    rows = tiny.command("compare", *runs, "--json", "--mirror").json["rows"]
    assert {row["num_samples"] for row in rows} == {2}
