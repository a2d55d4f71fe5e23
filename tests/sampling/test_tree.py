import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax.models.modules import Block
from uqjax.models.network import Network
from uqjax.sampling import tree


@pytest.mark.parametrize(
    ("model", "damping"), [("resnet20", 0.3), ("resnet110", 0.3), ("wrn16_2", 1)]
)
def test_agrees_with_the_masked_vmap(model, damping):
    data = tiny.images(channels=3)
    ensemble = tiny.random_ensemble(uqjax.methods.MCSD(drop_rate=0.5), model, data)
    # Damped branches keep the logits of 54 random blocks on a trained network's scale.
    damped = jax.tree.map_with_path(
        lambda path, x: damping * x if "conv2" in jax.tree_util.keystr(path) else x, ensemble.heads
    )
    sample = functools.partial(
        uqjax.sample, ensemble.replace(heads=damped), data["x_test"][:2], key=KEY
    )
    masked = sample(sampler="vmap")
    assert masked.std(axis=0).min() > 0.01
    for width in (1, 3):
        np.testing.assert_allclose(sample(chunk_size=width), masked, rtol=0, atol=1e-4)


CALLS = []


class CountedBranch(nn.Module):
    @nn.compact
    def __call__(self, x, mode):
        jax.debug.callback(lambda: CALLS.append(1))
        return nn.Dense(x.shape[-1])(x)


@pytest.mark.parametrize(
    ("keep_prob", "width", "slots"),
    [(0, 1, 64), (0.6, 1, 64), (1, 1, 64), (0, 2, 64), (0.6, 4, 64), (0.6, 3, 7)],
)
def test_runs_each_distinct_block_once(keep_prob, width, slots):
    block = Block(CountedBranch())
    network = Network.of({"a": [(block, 3)], "b": [(block, 1), (block, 8)]})
    x = np.random.default_rng(0).normal(size=(2, 4))
    variables = tiny.random_variables(jax.eval_shape(network.init, KEY, x))
    masks = np.random.default_rng(1).random((30, 12)) < keep_prob
    masks[-5:] = masks[:5]
    gates = dict(zip(("a_0", "b_0", "b_1"), np.split(1.5 * masks, [3, 4], axis=1), strict=True))

    CALLS.clear()
    sizes = tree.Sizes(width, slots)
    outputs = jax.jit(tree.walk, static_argnums=(0, 1))(network, sizes, variables, x, gates)
    jax.effects_barrier()
    assert width * len(CALLS) == sum(tree.count_runs(network, sizes, gates).values())
    distinct = {tuple(mask[: i + 1]) for mask in masks for i in np.flatnonzero(mask)}
    if slots >= len(masks):  # Each block has at most one batch that is not full.
        assert 0 <= width * len(CALLS) - len(distinct) <= 12 * (width - 1)

    plain = jax.vmap(lambda gates: network.apply(variables, x, gates=gates)[0])
    np.testing.assert_allclose(outputs, jax.jit(plain)(gates), rtol=1e-5, atol=1e-5)


def test_gradients_equal_the_masked_vmaps():
    data = tiny.blobs()
    ensemble = tiny.random_ensemble(uqjax.methods.MCSD(drop_rate=0.5), "resmlp", data)

    def gradient(sampler):
        def loss(x):
            return jnp.sin(uqjax.sample(ensemble, x, key=KEY, num_samples=6, sampler=sampler)).sum()

        return jax.jit(jax.grad(loss))(data["x_test"][:3])

    np.testing.assert_allclose(gradient("tree"), gradient("vmap"), rtol=1e-4, atol=1e-5)
