import csv

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

import uqjax
from tests import tiny
from tests.tiny import KEY, command
from uqjax.core.feature_scores import FeatureScores
from uqjax.data.dataset import load_dataset

DATA = tiny.images()
STRIPES = np.uint8(np.random.default_rng(1).integers(0, 255, (12, 1, 8, 1)).repeat(8, axis=1))


def tenth_neighbour(known, features):
    search = NearestNeighbors(n_neighbors=10).fit(normalize(np.float64(known)))
    return search.kneighbors(normalize(np.float64(features)))[0][:, -1]


def scores_of(known, labels, new):
    scores = FeatureScores.fit(known, labels)
    return {"knn": np.asarray(scores.knn(new[None])), "mahalanobis": scores.mahalanobis(new[None])}


def test_distances_agree_with_scikit_learn_and_scipy():
    random = np.random.default_rng(0)
    labels = 2 * (np.arange(300) % 3)  # A class may have no example.
    known, new = random.normal(size=(300, 6)) + 2 * np.eye(6)[labels], random.normal(size=(20, 6))
    scores, unit = scores_of(known, labels, new), normalize(known)
    np.testing.assert_allclose(scores["knn"], tenth_neighbour(known, new), atol=1e-6)

    def nearest(groups):
        covariance = np.mean([np.cov(group.T, bias=True) for group in groups], axis=0)
        covariance += 1e-3 * np.diag(covariance).mean() * np.eye(6)
        means, inverse = [group.mean(axis=0) for group in groups], np.linalg.inv(covariance)
        return cdist(normalize(new), means, "mahalanobis", VI=inverse).min(axis=1) ** 2

    expected = nearest([unit[labels == label] for label in (0, 2, 4)]) - nearest([unit])
    np.testing.assert_allclose(scores["mahalanobis"], expected, atol=1e-4)


def test_few_rows_and_dead_features_give_finite_scores():
    scores = scores_of(np.eye(8)[:3], np.arange(3), np.zeros((1, 8)))
    assert scores["knn"] == pytest.approx(1)
    assert np.isfinite(scores["mahalanobis"])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("scores") / "run"
    options = {"epochs": 2, "batch_size": 16, "flip": True, "num_members": 2, "progress": False}
    return workdir, uqjax.fit("sub_ensemble", "mlp", DATA, key=KEY, workdir=workdir, **options)


@pytest.mark.parametrize("mirror", [False, True])
def test_predict_and_evaluate_measure_from_the_training_rows(run, mirror):
    model, options = uqjax.load(run[0]), {"key": KEY, "mirror": mirror, "progress": False}
    known = uqjax.features(model, load_dataset(DATA).hold_out(0.1).train.inputs)
    x = np.concatenate([DATA["x_test"], STRIPES])
    columns = uqjax.predict(model, x, **options)
    views = [x, x[:, :, ::-1]][: 1 + mirror]
    expected = np.mean([tenth_neighbour(known, uqjax.features(model, v)) for v in views], axis=0)
    np.testing.assert_allclose(columns["knn"], expected, atol=1e-5)
    logits = uqjax.sample(model, x, key=KEY, mirror=mirror)
    np.testing.assert_allclose(columns["max_logit"], logits.max(axis=2).mean(axis=0), atol=1e-5)

    figures = uqjax.evaluate(model, DATA, ood=STRIPES, **options)["ood"]
    for name, sign in (("knn", 1), ("mahalanobis", 1), ("max_logit", -1)):
        expected = roc_auc_score(np.arange(len(x)) >= 19, sign * columns[name])
        assert figures[f"auroc_{name}"] == pytest.approx(expected, abs=1e-6)


def test_the_scores_go_with_a_saved_model_and_can_be_left_out(run, tmp_path):
    uqjax.save(run[1], workdir := tmp_path / "copy")
    np.save(inputs := tmp_path / "new.npy", STRIPES)

    def written(**flags):
        outcome = command(
            "predict", workdir=workdir, inputs=inputs, output=tmp_path / "a.csv", **flags
        )
        assert outcome.status == 0
        return list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines())), outcome.stderr

    expected = uqjax.predict(run[1], STRIPES, key=KEY)["knn"]
    np.testing.assert_allclose([float(row["knn"]) for row in written()[0]], expected, atol=1e-6)
    assert list(written(feature_scores=False)[0][0])[5:7] == ["epistemic", "p_0"]
    (workdir / "features.npz").write_bytes(b"cut off")
    rows, stderr = written()
    assert "knn" not in rows[0]
    assert "features.npz is damaged" in stderr


def test_a_module_that_hides_its_features_trains_and_is_refused_only_if_they_are_asked_for():
    class Hiding(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.remat(Body)()(x)

    class Body(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(3)(nn.tanh(x))

    model = uqjax.fit("deterministic", Hiding(), tiny.blobs(), key=KEY, epochs=1)
    assert "knn" not in uqjax.predict(model, tiny.blobs(), key=KEY)
    with pytest.raises(uqjax.InputError, match="such as remat hides"):
        uqjax.fit("deterministic", Hiding(), tiny.blobs(), key=KEY, feature_scores=True)


def test_jit_cannot_mistake_a_model_for_its_features(run):
    # Programs are cached by tree structure. Equal ones get mixed up in one process of a hundred.
    model = run[1].weights
    assert jax.tree.structure(model.replace(_gives_features=True)) != jax.tree.structure(model)
