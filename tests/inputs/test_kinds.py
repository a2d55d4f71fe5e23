import flax.linen as nn
import jax
import numpy as np
import pytest

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax.inputs import KINDS, Kind
from uqjax.inputs.scaling import Scaling
from uqjax.layers import Residual

IMAGE, TABLE = KINDS["image"], KINDS["table"]


def test_an_image_has_a_mirrored_view_for_any_batch_size():
    x = np.arange(6, dtype=np.float32).reshape(1, 2, 3, 1)
    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 2, 3, 1"), x.dtype)
    mirror = jax.export.export(jax.jit(lambda x: IMAGE.view(x, 1)))(batch)
    assert mirror.call(x)[0, ..., 0].tolist() == [[2, 1, 0], [5, 4, 3]]
    assert IMAGE.view(x, 0) is x
    assert IMAGE.max_views == 16


def test_a_row_is_its_only_view():
    x = np.ones((1, 3))
    assert TABLE.view(x, 0) is x
    assert TABLE.max_views == 1


class TokenScaling(Scaling):
    dtype = np.int32

    def __call__(self, x):
        return {"ids": x, "mask": x > 0}


class Tokens(Kind):
    """A kind that uqjax does not have: padded rows of token ids."""

    name, noun, form, scaling = "tokens", "token ids", "[N, length]", TokenScaling

    def recognises(self, inputs):
        return inputs.dtype == np.int32

    def read(self, inputs, name):
        return inputs

    def default_model(self, layout):
        return "mlp"


class Bag(nn.Module):
    @nn.compact
    def __call__(self, x):
        return (nn.Embed(10, 8)(x["ids"]) * x["mask"][..., None]).sum(axis=1)


@pytest.fixture
def tokens(monkeypatch):
    known = dict(KINDS)
    for name in known:
        monkeypatch.delitem(KINDS, name)
    for name, kind in {"tokens": Tokens(), **known}.items():
        monkeypatch.setitem(KINDS, name, kind)
    random, labels = np.random.default_rng(0), np.arange(200) % 3
    ids = random.integers(4, 10, (200, 6)) * (np.arange(6) < random.integers(2, 7, (200, 1)))
    ids[:, 0] = labels + 1
    return tiny.with_test_split(ids.astype(np.int32), labels, 40)


@pytest.mark.parametrize("method", ["mcsd", "sub_ensemble"])
def test_a_new_kind_needs_only_its_entry_in_the_table(method, tokens, tmp_path):
    stages = [Bag(), Residual(nn.Dense(8)), nn.Dense(3)]
    options = {"epochs": 8, "learning_rate": 0.03, "num_members": 2, "workdir": tmp_path / "run"}
    uqjax.fit(method, stages, tokens, key=KEY, **options)
    model = uqjax.load(tmp_path / "run", stages)
    assert model.spec.kind.metadata(model.scaling) == {"shape": [None, 6], "dtype": "int32"}
    assert uqjax.evaluate(model, tokens, key=KEY)["error"] < 0.1


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        ("resnet8", {}, "needs images, but this data is token ids"),
        ([Bag(), nn.Dense(3)], {"mixup": 0.2}, "cannot blend token ids"),
        ([Bag(), nn.Dense(3)], {"flip": True}, "leave them out for token ids"),
    ],
)
def test_a_new_kind_refuses_what_is_for_other_kinds(network, options, message, tokens):
    with pytest.raises(uqjax.InputError, match=message):
        uqjax.fit("deterministic", network, tokens, key=KEY, **options)
