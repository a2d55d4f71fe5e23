import json

import numpy as np
import pytest
from scipy import special, stats

import uqjax
from evaluate.experiments import cifar10h, cifar10h_report
from tests import tiny
from uqjax.inputs.lazy import LazyImages

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _few_resamples(monkeypatch):
    monkeypatch.setattr(cifar10h_report, "_RESAMPLES", 20)


def test_a_model_that_is_only_too_sharp_matches_people_once_scaled():
    votes = np.random.default_rng(0).dirichlet(np.ones(4), 50)
    found = cifar10h_report.figures(3 * np.log(votes), votes.argmax(1), votes, np.arange(50) < 10)
    names = "error", "temperature", "rank_correlation", "scaled_cross_entropy"
    expected = [0, 3, 1, stats.entropy(votes[10:], axis=1).mean()]
    assert [found[name][0] for name in names] == pytest.approx(expected, abs=1e-4)


def test_validation_images_are_not_scored(tmp_path):
    data = tiny.images()
    counts = 1 + np.eye(3, dtype=int)[data["y_test"]] * np.arange(1, 20)[:, None]
    np.save(tmp_path / "counts.npy", counts)
    flags = f"--dataset={tiny.saved(tmp_path / 'images.npz', data)} --votes={tmp_path}/counts.npy"
    flags += " --validation_split=test[4:9] --test_split=[:4] --model=mlp --epochs=1 --image_size=5"
    cifar10h.main([*flags.split(), f"--workdir={tmp_path}", "--only", "deterministic"])

    model, rows = uqjax.load(tmp_path / "deterministic-seed0/run"), np.r_[:4, 9:19]
    resized = LazyImages(data["x_test"], model.scaling)[:]
    logs = special.log_softmax(uqjax.sample(model, resized, key=tiny.KEY)[0], axis=1)
    expected = -(counts / counts.sum(axis=1, keepdims=True) * logs).sum(axis=1)[rows].mean()
    results = json.loads((tmp_path / "cifar10h/results.json").read_text())
    assert results["num_scored"] == 14
    assert results["methods"]["deterministic"]["cross_entropy"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("votes", "message"), [(np.eye(3)[[1, 2, 0]], "another order"), (np.eye(2), r"counts \[3, 3\]")]
)
def test_votes_on_other_images_are_refused(votes, message, tmp_path):
    np.savez(tmp_path / "votes.npz", counts=votes)
    with pytest.raises(uqjax.InputError, match=message):
        cifar10h.read_votes(tmp_path / "votes.npz", np.arange(3))
