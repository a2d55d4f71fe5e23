"""A frozen trunk runs once for each image."""

import dataclasses
import os

import chex
import jax
import numpy as np
import pytest

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax import InputError, methods
from uqjax.core.trunk_features import CachedFeatures
from uqjax.storage.row_cache import RowCache

DATA = tiny.images(side=12, channels=3)


@pytest.fixture
def computed(monkeypatch):
    """Lists how many images each run of a trunk was for."""
    counts, compute = [], CachedFeatures._computed

    def counting(self, pixels):
        counts.append(len(pixels))
        return compute(self, pixels)

    monkeypatch.setattr(CachedFeatures, "_computed", counting)
    return counts


@pytest.fixture(scope="module")
def model():
    return tiny.random_ensemble(methods.SubEnsemble(num_members=2, head_depth=0), "resnet8", DATA)


def features(model, inputs):
    return CachedFeatures(model.spec, model.trunk, inputs)[np.arange(len(inputs))]


def test_other_methods_seeds_and_commands_reuse_the_features(model, computed, monkeypatch):
    def fit(method, **options):
        options |= {"init": model, "new_output": True, "epochs": 1, "progress": False}
        return uqjax.fit(method, None, DATA, **{"key": KEY, "hidden": 8, "head_depth": 1} | options)

    first = fit("sub_ensemble", num_members=1)
    results = uqjax.evaluate(first, DATA, key=KEY, progress=False)
    assert sum(computed) == 90
    chex.assert_trees_all_equal(fit("sub_ensemble", num_members=1), first)
    other = fit("mc_dropout", key=jax.random.key(1), validation_fraction=0.3)
    uqjax.predict(other, DATA["x_train"][::-2], key=KEY, progress=False)
    assert sum(computed) == 90

    monkeypatch.setenv("UQJAX_FEATURE_CACHE_GB", "0")
    plain = uqjax.evaluate(first, DATA, key=KEY, progress=False)
    assert results["nll"] == pytest.approx(plain["nll"], rel=1e-5)
    assert sum(computed) == 90


def test_any_change_to_the_pixels_weights_or_scaling_is_noticed(model, computed):
    def expect(model, inputs, count):
        plain = model.trunk_network.apply(model.trunk, model.scaling(inputs))[0]
        np.testing.assert_allclose(features(model, inputs), plain, rtol=1e-4, atol=1e-5)
        assert computed == [count]
        computed.clear()

    inputs = DATA["x_test"].copy()
    expect(model, inputs[[0, 1, 0, *range(2, 19)]], 19)
    inputs[3, 0, 0, 0] += 1
    expect(model, inputs, 1)
    stem = jax.tree.map(lambda leaf: leaf * 1.1, model.trunk["stem_0"])
    expect(model.replace(trunk=model.trunk | {"stem_0": stem}), inputs, 19)
    brighter = dataclasses.replace(model.spec, scaling=model.scaling.with_moments([0], None))
    expect(model.replace(spec=brighter), inputs, 19)


def test_damaged_files_are_computed_again(model, computed, tmp_path):
    before = features(model, DATA["x_test"])
    first, second, *_ = tmp_path.glob("cache/features/*/*")
    first.write_bytes(first.read_bytes()[:-9])
    second.write_bytes(b"!!" + second.read_bytes()[2:])
    np.testing.assert_array_equal(features(model, DATA["x_test"]), before)
    assert computed == [19, 2]


def test_a_cache_that_cannot_be_written_changes_nothing(model, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.warns(UserWarning, match="cannot be cached.*UQJAX_CACHE_DIR"):
        assert features(model, DATA["x_test"]).shape == (19, 64)


def test_what_was_used_longest_ago_makes_room(tmp_path, monkeypatch):
    monkeypatch.setenv("UQJAX_FEATURE_CACHE_GB", "0.001")
    content, root = bytes(400_000), tmp_path / "cache/features"

    def cache(letter):
        return RowCache(32 * letter, len(content))

    (root / "exp-20240101").mkdir(parents=True)
    (root / "exp-20240101/mine.npy").touch()
    for age, letter in enumerate("ab"):
        cache(letter).put(7, content)
        os.utime(root / f"{32 * letter}-400000", (age, age))
    assert cache("a").get(7) == content
    cache("c").put(7, content)
    assert sorted(path.name[0] for path in root.iterdir()) == ["a", "c", "e"]

    for row in (8, 9):
        cache("c").put(row, content)
    assert [cache("c").get(row) for row in (7, 8, 9)] == [content, content, None]
    assert sorted(path.name[0] for path in root.iterdir()) == ["c", "e"]

    monkeypatch.setenv("UQJAX_FEATURE_CACHE_GB", "lots")
    with pytest.raises(InputError, match="number of gigabytes"):
        cache("d").put(7, b"!")
