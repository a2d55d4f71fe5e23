import flax.linen as nn
import jax
import numpy as np
import pytest

import uqjax
from tests.tiny import KEY
from uqjax.layers import Residual

RANDOM, LABELS = np.random.default_rng(0), np.arange(400) % 3
IDS = np.c_[LABELS + 1, RANDOM.integers(4, 100, (400, 5))]
PARTS = {"ids": IDS, "mask": RANDOM.random((400, 6)) < [1, *[0.5] * 5], "size": RANDOM.random(400)}
OPTIONS = {"key": KEY, "epochs": 8, "learning_rate": 0.03}
pytestmark = pytest.mark.filterwarnings("ignore:.*is fitted on only")


class Bag(nn.Module):
    @nn.compact
    def __call__(self, x):
        assert {name: a.dtype for name, a in x.items()} == {
            "ids": "int32",
            "mask": bool,
            "size": "float32",
        }
        return (nn.Embed(100, 8)(x["ids"]) * x["mask"][..., None]).sum(axis=1) + x["size"][:, None]


def test_modules_that_take_no_floats_get_integers(tmp_path):
    network = nn.Sequential([nn.Embed(100, 4), lambda x: x[:, 0], nn.Dense(3)])
    uqjax.fit("deterministic", network, (IDS, LABELS), workdir=tmp_path / "run", **OPTIONS)
    model = uqjax.load(tmp_path / "run", network)
    np.testing.assert_array_equal(uqjax.predict(model, IDS)["class"].astype(int), LABELS)
    np.testing.assert_array_equal(jax.jit(model.apply)(IDS).probs.argmax(1), LABELS)
    with pytest.raises(uqjax.InputError, match="has fractions"):
        uqjax.predict(model, IDS + 0.5)


def test_other_modules_get_whole_numbers_as_floats():
    model = uqjax.fit(
        "deterministic", nn.Dense(3), (IDS, LABELS), key=KEY, epochs=1, calibrate=False
    )
    assert model.scaling(IDS).dtype == np.float32


def test_modules_take_a_dict_of_arrays(tmp_path):
    stages = [Bag(), Residual(nn.Dense(8)), nn.Dense(3)]
    uqjax.fit("mcsd", stages, (PARTS, LABELS), workdir=tmp_path / "run", num_samples=4, **OPTIONS)
    model = uqjax.load(tmp_path / "run", stages)
    found = uqjax.predict(model, PARTS)
    assert (found["class"].astype(int) == LABELS).mean() > 0.95
    np.testing.assert_allclose(jax.jit(model.apply)(PARTS).probs[:, 0], found["p_0"], atol=1e-5)
    metadata = uqjax.export(model, tmp_path / "m.stablehlo")["metadata"]["inputs"]
    assert [entry["key"] for entry in metadata["entries"]] == ["ids", "mask", "size"]
    for parts, message in (
        ({"ids": IDS, "mask": PARTS["mask"]}, "lacks the array 'size'"),
        (PARTS | {"size": PARTS["size"][:3]}, "equally many rows"),
        (PARTS | {"ids": IDS + 2**24}, "beyond the limit"),
    ):
        with pytest.raises(uqjax.InputError, match=message):
            uqjax.predict(model, parts)
