"""Stages may pass dicts and tuples, in which integers stay integers."""

import functools

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uqjax
from tests import tiny
from tests.export.exported import run
from tests.tiny import KEY
from uqjax import InputError
from uqjax.core.trunk_features import CachedFeatures
from uqjax.layers import Residual
from uqjax.machine.batches import map_batches
from uqjax.models.network import Network
from uqjax.sampling import tree
from uqjax.training import loop

DATA = tiny.blobs()
X = DATA["x_test"].astype(np.float32)
# float32 cannot hold this number, so a cast on the way would show.
LARGE = 2**24 + 1


class Stem(nn.Module):
    @nn.compact
    def __call__(self, x):
        ids = x.argmax(axis=1) + LARGE
        return {"h": nn.Dense(8)(x), "skips": (nn.Dense(2)(x), x > 0), "ids": ids}


class Branch(nn.Module):
    @nn.compact
    def __call__(self, x):
        return {"h": nn.Dense(8)(nn.tanh(x["h"] + nn.Embed(4, 8)(x["ids"] - LARGE)))}


class Last(nn.Module):
    @nn.compact
    def __call__(self, x):
        skip, mask = x["skips"]
        assert mask.dtype == bool
        return nn.Dense(3)(jnp.hstack([x["h"], skip, mask]))


STAGES = [Stem(), Residual(Branch()), Residual(Branch()), Last()]


def fit(method, stages=STAGES, **options):
    options = {"epochs": 6, "learning_rate": 0.02, "progress": False} | options
    return uqjax.fit(method, stages, DATA, key=KEY, **options)


def by_flax(model, member, gates=(1, 1)):
    params = model.member_variables(member)["params"]
    x = Stem().apply({"params": params["stage1"]}, X)
    for name, gate in zip(("stage2", "stage3"), gates, strict=True):
        x["h"] += gate * Branch().apply({"params": params[name]}, x)["h"]
    return Last().apply({"params": params["output"]}, x)


def test_each_mcsd_sample_is_one_of_the_four_networks():
    model = fit("mcsd", drop_rate=0.5)
    samples = uqjax.sample(model, X, key=KEY, num_samples=16, sampler="tree")
    vectorised = uqjax.sample(model, X, key=KEY, num_samples=16, sampler="vmap")
    np.testing.assert_allclose(samples, vectorised, atol=1e-4)
    networks = np.stack([by_flax(model, 0, (a, b)) for a in (0, 4 / 3) for b in (0, 2)])
    gaps = abs(samples[:, None] - networks).max(axis=(2, 3))
    assert gaps.min(axis=1).max() < 1e-4
    assert set(gaps.argmin(axis=1).tolist()) == {0, 1, 2, 3}

    def gradient(sampler):
        return jax.grad(lambda x: uqjax.sample(model, x, key=KEY, sampler=sampler).mean())(X)

    np.testing.assert_allclose(gradient("tree"), gradient("vmap"), atol=1e-5)


def test_heads_train_on_cached_features_as_on_the_trunk(monkeypatch):
    options = {"num_members": 2, "head_depth": 1, "head_dropout": 0.1}
    model = fit("sub_ensemble", **options)
    logits = uqjax.sample(model, X, key=KEY)
    np.testing.assert_allclose(logits, [by_flax(model, m) for m in (0, 1)], atol=1e-4)
    assert (logits.argmax(axis=2) == DATA["y_test"]).mean() > 0.9

    monkeypatch.setattr(loop, "can_cache", lambda job: False)
    chex.assert_trees_all_close(fit("sub_ensemble", **options).heads, model.heads, atol=1e-4)


def test_the_cache_on_disk_gives_back_every_leaf(monkeypatch):
    model = fit("sub_ensemble", num_members=2, head_depth=1, epochs=1)
    expected = model.trunk_network.apply(model.trunk, jnp.asarray(X))[0]
    assert expected["ids"].tolist() == (X.argmax(axis=1) + LARGE).tolist()
    cache = CachedFeatures(model.spec, model.trunk, X)
    cache[np.arange(len(X))]
    monkeypatch.delattr(CachedFeatures, "_computed")
    (found,) = map_batches(functools.partial(jax.jit(lambda x: x)), cache, 64, "trunk")
    chex.assert_trees_all_equal_dtypes(found, expected)
    chex.assert_trees_all_close(found, expected, rtol=0, atol=1e-5)


def test_dropout_acts_on_the_floats_alone():
    model = fit("mc_dropout", drop_rate=0.3)
    samples = uqjax.sample(model, X, key=KEY, num_samples=4)
    assert abs(samples[0] - samples[1]).max() > 0.1
    assert (samples.mean(axis=0).argmax(axis=1) == DATA["y_test"]).mean() > 0.9


class Repeated(nn.Module):
    @nn.compact
    def __call__(self, x, mode, gate=1.0):
        h, mask = x
        return h + jnp.reshape(gate, (-1, 1)) * jnp.where(mask, nn.Dense(4)(nn.tanh(h)), 0), mask

    def skip(self, x, mode):
        return x


def test_scanned_blocks_and_the_tree_carry_a_tuple():
    network, x = Network.of({"stage": [(Repeated(), 3)]}), (jnp.asarray(X), jnp.asarray(X > 0))
    variables = network.init(KEY, x)
    dense = variables["stage_0"]["params"]["Dense_0"]
    gates = np.float32([[1, 0, 2], [0, 0, 0], [1, 0, 0], [1, 3, 2], [0, 3, 2]])
    walked, masks = tree.walk(network, tree.Sizes(2), variables, x, {"stage_0": jnp.asarray(gates)})
    for own, from_tree, mask in zip(gates, walked, masks, strict=True):
        h = X
        for gate, kernel, bias in zip(own, dense["kernel"], dense["bias"], strict=True):
            h = h + gate * (X > 0) * (np.tanh(h) @ kernel + bias)
        scanned, _ = network.apply(variables, x, gates={"stage_0": own})[0]
        np.testing.assert_allclose([scanned, from_tree], [h, h], atol=1e-4)
        np.testing.assert_array_equal(mask, X > 0, strict=True)


@pytest.mark.parametrize(
    ("branch", "message"),
    [
        (lambda x: x["h"], r"same structure. It gets x\['h'\], .* and returns x\."),
        (lambda x: x, r"only to floats, and x\['ids'\] is int32"),
        (lambda x: {"h": x["h"][:, :1]}, r"shape \(8,\) into \(1,\)"),
    ],
)
def test_a_branch_that_cannot_be_added_is_refused(branch, message):
    with pytest.raises(InputError, match=message):
        fit("mcsd", [Stem(), Residual(nn.Sequential([branch])), Last()])


def test_a_trunk_must_give_a_row_for_each_example():
    with pytest.raises(
        InputError, match=r"first axis, but for 2 examples x\[1\] has the shape \(\)"
    ):
        fit(
            "sub_ensemble",
            nn.Sequential([lambda x: x[0], nn.Dense(3)]),
            trunk=lambda x: (x, x.sum()),
        )


@pytest.mark.parametrize("method", ["mcsd", "mc_dropout"])
def test_a_model_that_passes_a_pytree_is_exported(method, tmp_path):
    model = fit(method, drop_rate=0.5, calibrate=False, num_samples=4)
    uqjax.export(model, path := tmp_path / "model.stablehlo")
    np.testing.assert_allclose(run(path, X)["probabilities"], model.apply(X).probs, atol=1e-5)


def test_a_model_prints_as_one_short_line():
    model = tiny.random_ensemble(uqjax.methods.Deterministic(), "mlp", tiny.blobs())
    assert repr(model).startswith("Ensemble(Deterministic(")
    assert len(repr(model)) < 200
