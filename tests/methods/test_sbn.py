import dataclasses

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax import methods
from uqjax.inputs.augmentation import Augmentation
from uqjax.machine.stacking import take
from uqjax.methods import forward
from uqjax.methods.forward import draw_batches
from uqjax.methods.sbn import BatchNormNoise
from uqjax.training.loop import after_training


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.BatchNorm(use_running_average=not train)(x)


def test_fitted_moments_match_numpy(monkeypatch):
    data = tiny.blobs()
    ensemble = tiny.random_ensemble(methods.SBN(), "resmlp", data)
    batches = data["x_train"].reshape(10, 16, 4)
    monkeypatch.setattr(forward, "draw_batches", lambda *_: np.arange(160).reshape(10, 16))
    heads = after_training(ensemble, (data["x_train"], data["y_train"]), KEY).heads

    variables = jax.tree.map(lambda leaf: np.asarray(leaf, float), ensemble.member(0))
    stem = take(variables["stem_0"]["params"]["linear"], 0)
    x = (batches - ensemble.scaling.mean) / ensemble.scaling.std
    x = (x @ stem["kernel"] + stem["bias"]).clip(0)
    for stage, block in [("stage1_0", 0), ("stage1_0", 1), ("stage2_0", 0), ("stage2_0", 1)]:
        params, y = take(variables[stage]["params"]["branch"], block), x
        for i in (1, 2):
            y = y @ params[f"linear{i}"]["kernel"] + params[f"linear{i}"]["bias"]
            mean, var = y.mean(axis=1, keepdims=True), y.var(axis=1, keepdims=True)
            for kind, moment in (("stats_loc", np.mean), ("stats_scale", np.std)):
                fitted = take(heads[stage][kind]["branch"][f"bn{i}"], (0, block))
                expected = {
                    "mean": moment(mean, axis=(0, 1)),
                    "var": moment(np.log(var), axis=(0, 1)),
                }
                chex.assert_trees_all_close(fitted, expected, atol=2e-4)
            y = (y - mean) / np.sqrt(var + 1e-5) * params[f"bn{i}"]["scale"] + params[f"bn{i}"][
                "bias"
            ]
            y = y.clip(0) if i == 1 else y
        x = (x + y).clip(0)
    for name, layer in ensemble.heads.items():
        chex.assert_trees_all_equal({kind: heads[name][kind] for kind in layer}, layer)


@pytest.mark.slow
def test_statistics_come_from_batches_that_are_augmented_as_those_of_init_were():
    data, network = tiny.blobs(), [Normalised(), nn.Dense(3)]
    options = {"key": KEY, "validation_fraction": 0.0, "calibrate": False}
    plain = uqjax.fit(
        "deterministic", network, data, epochs=1, augment=lambda key, x: 2 * x + 7, **options
    )
    model = uqjax.fit("sbn", None, data, init=plain, **options)
    (fitted,) = jax.tree.leaves(
        model.member_variables(0)["stats_loc"], is_leaf=lambda tree: "mean" in tree
    )
    seen = np.asarray(plain.scaling(2 * data["x_train"] + 7))
    np.testing.assert_allclose(fitted["mean"], seen.mean(axis=0), rtol=1e-4)
    np.testing.assert_allclose(np.exp(fitted["var"]), seen.var(axis=0), rtol=0.1)


@pytest.mark.parametrize("used", [Augmentation(), Augmentation(2, True, cutout=3, mixup=0.1)])
def test_without_training_the_augmentation_is_that_of_init(used):
    data, flags = tiny.images(channels=3), dataclasses.asdict(used)
    del flags["own"]
    spec = tiny.job(methods.Deterministic(), "resnet8", data, **flags).spec
    init = tiny.ensemble_of(spec, [tiny.random_variables(spec.variable_shapes())]).weights
    assert tiny.job(methods.SBN(), "resnet8", data, init).spec.training.augmentation == used
    trained = tiny.job(methods.SBN(), "resnet8", data, init, epochs=1)
    assert trained.spec.training.augmentation == Augmentation(1, True)


def test_draws_follow_the_fitted_normals():
    def filled(mean, var):
        return {"bn": {"mean": np.full(10_000, mean), "var": np.full(10_000, var)}}

    layer = {
        "batch_stats": filled(0, 0),
        "stats_loc": filled(3, -1),
        "stats_scale": filled(0.5, 0.2),
    }
    drawn = BatchNormNoise().on_variables(KEY, layer)["batch_stats"]["bn"]
    values = np.stack([drawn["mean"], np.log(drawn["var"])])
    np.testing.assert_allclose(values.mean(axis=1), [3, -1], atol=0.02)
    np.testing.assert_allclose(np.cov(values), np.diag([0.25, 0.04]), atol=0.01)


def test_batches_have_the_asked_size_and_no_repeats():
    rows = draw_batches(KEY, 100, 32, 500)
    assert rows.shape == (500, 32)
    assert all(len(set(batch)) == 32 for batch in rows)
    assert set(rows.ravel()) == set(range(100))
