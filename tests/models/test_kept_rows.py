import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import tiny
from tests.tiny import KEY
from uqjax.models.kept_rows import BalancedNoise, balanced
from uqjax.models.modules import Block, Mode, batch_norm
from uqjax.models.network import Network
from uqjax.models.noise import BranchNoise

NOISE = BalancedNoise(0.5, per_example=True)


@pytest.mark.parametrize("depth", [0.1, 0.3, 0.77, 1.0])
def test_each_example_keeps_its_branch_with_the_usual_probability(depth):
    keep, keys = 1 - 0.5 * depth, jax.random.split(KEY, 4000)
    gates = np.asarray(jax.vmap(lambda key: NOISE.gate(key, jnp.float32(depth), 32))(keys))
    np.testing.assert_allclose(np.unique(gates), [0, 1 / keep], rtol=1e-6)
    np.testing.assert_allclose((gates > 0).mean(axis=0), keep, atol=0.03)
    (size,) = NOISE.sizes(np.array([depth]), is_loop=False)
    assert (gates > 0).reshape(-1, 16).sum(axis=1).max() == size


def test_a_loop_gets_three_sizes():
    depths = np.arange(1, 9) / 8
    assert NOISE.sizes(depths, is_loop=False) == [16, 14, 13, 12, 11, 10, 9, 8]
    assert NOISE.sizes(np.r_[0, 0, 0, depths[4:]], is_loop=True) == [16, 16, 16, 11, 11, 9, 9]


def test_only_plain_stochastic_depth_in_whole_groups_is_balanced():
    noise = BranchNoise(0.5, per_example=True)
    assert balanced(noise, 32, 2) == NOISE
    assert not balanced(noise, 32, 4).gathers
    own = type("Own", (BranchNoise,), {})(0.5, per_example=True)
    for other, size in (noise, 24), (own, 32), (BranchNoise(0.5), 32), (noise.at_rate(0.1), 32):
        assert balanced(other, size, 1) is other


ROWS = []


class Branch(nn.Module):
    @nn.compact
    def __call__(self, x, mode):
        ROWS.append(len(x))
        return batch_norm(nn.Dense(4)(x), mode, "bn")


@pytest.mark.parametrize("unroll", [0, 9])
def test_outputs_and_gradients_are_those_of_masking(unroll):
    network = Network.of({"a": [(Block(Branch()), 1), (Block(Branch()), 6)]})
    x = np.random.default_rng(0).normal(size=(32, 4)).astype(np.float32)
    variables = tiny.random_variables(jax.eval_shape(network.init, KEY, x))
    gates = network.gates(Mode(noise=NOISE, key=KEY), 32)

    def run(noise):
        def loss(variables, x):
            mode = Mode(True, noise, KEY, cpu_gradient=True, unroll=unroll)
            y, updated = network.apply(variables, x, mode, gates)
            return jnp.sin(y).sum(), updated

        ROWS.clear()
        return jax.jit(jax.value_and_grad(loss, (0, 1), has_aux=True))(variables, x), min(ROWS)

    (fast, fewest), (plain, all_rows) = run(NOISE), run(BalancedNoise(0.5, True, gathers=False))
    assert (fewest, all_rows) == (16 if unroll else 20, 32)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), fast, plain)
