import chex
import jax
import numpy as np

from tests import tiny
from tests.tiny import KEY
from uqjax import methods
from uqjax.machine.stacking import take
from uqjax.methods import forward
from uqjax.methods.forward import draw_batches
from uqjax.methods.sbn import BatchNormNoise
from uqjax.training.loop import after_training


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
