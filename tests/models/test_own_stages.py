import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax.layers import Residual

pytestmark = pytest.mark.filterwarnings("ignore:The model is not calibrated")
DATA = tiny.blobs()
X = DATA["x_test"].astype(np.float32)


class Normed(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x, train=False):
        return nn.BatchNorm(not train, momentum=0.5)(nn.Dense(self.features)(x))


STAGES = [nn.Dense(5), Residual(Normed(6), Normed(6), nn.relu), Residual(nn.Dense(6)), nn.Dense(3)]


@pytest.fixture(scope="module")
def weights():
    modules = [nn.Dense(5), Normed(6), Normed(6), nn.Dense(6), nn.Dense(3)]
    shapes = (m.init(KEY, np.ones((1, n))) for m, n in zip(modules, (4, 5, 5, 6, 6), strict=True))
    stem, branch, shortcut, second, output = map(tiny.random_variables, shapes, range(5))
    return [stem, (branch, shortcut), second, output]


def by_hand(weights, first_gate, second_gate):
    stem, (branch, shortcut), second, output = weights
    x = nn.Dense(5).apply(stem, X)
    x = nn.relu(Normed(6).apply(shortcut, x) + first_gate * Normed(6).apply(branch, x))
    return nn.Dense(3).apply(output, x + second_gate * nn.Dense(6).apply(second, x))


def test_the_tree_samples_trained_stages_with_a_shortcut(weights, tmp_path):
    options = {"init": weights, "epochs": 0, "drop_rate": 0.5, "workdir": tmp_path / "run"}
    uqjax.fit("mcsd", STAGES, DATA, key=KEY, **options)
    model = uqjax.load(tmp_path / "run", network=STAGES)
    samples = np.asarray(uqjax.sample(model, X, key=KEY, sampler="tree"))
    four = np.array([by_hand(weights, a, b) for a in (0, 4 / 3) for b in (0, 2)])
    gaps = abs(samples[:, None] - four).max(axis=(2, 3))
    assert gaps.min(axis=1).max() < 1e-4
    assert set(gaps.argmin(axis=1)) == {0, 1, 2, 3}
    assert model.spec.provenance.from_outside


def test_both_modules_of_a_stage_train(weights):
    model = uqjax.fit("mcsd", STAGES, DATA, key=KEY, init=weights, epochs=1, drop_rate=0.5)
    trained = model.member_variables(0)["batch_stats"]["stage2"]
    for name, before in zip(("branch", "shortcut"), weights[1], strict=True):
        moved = jax.tree.map(lambda a, b: abs(a - b).max(), trained[name], before["batch_stats"])
        assert min(jax.tree.leaves(moved)) > 0.01


def test_a_trained_nnx_module():
    trained = nnx.Linear(4, 3, rngs=nnx.Rngs(5))
    model = uqjax.fit(
        "deterministic",
        lambda rngs: nnx.Linear(4, 3, rngs=rngs),
        DATA,
        key=KEY,
        init=trained,
        epochs=0,
    )
    np.testing.assert_allclose(uqjax.sample(model, X, key=KEY)[0], trained(X), atol=1e-5)


def test_other_weights_are_refused(weights):
    for init, message in [
        (weights[:3], "the weights of 4 stages"),
        ([weights[0], weights[1][0], *weights[2:]], "needs a pair"),
        (
            [*weights[:3], weights[2]],
            r"stage 4.*is \(6,\) in init and \(3,\) in the",
        ),
        ([None, *weights[1:]], "not NoneType"),
    ]:
        with pytest.raises(uqjax.InputError, match=message):
            uqjax.fit("mcsd", STAGES, DATA, key=KEY, init=init)
