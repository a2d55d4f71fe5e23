import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import tiny
from uqjax.models.modules import BatchNorm, Mode


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 3e-2)])
def test_it_gives_flaxs_outputs_statistics_and_gradients(training, dtype, tolerance):
    x = jnp.array(np.random.default_rng(0).normal(3, 2, (4, 5, 6)), dtype)
    ours, flaxs = BatchNorm(), nn.BatchNorm(not training, momentum=0.9, epsilon=1e-5, dtype=dtype)
    variables = flaxs.init(tiny.KEY, x)
    chex.assert_trees_all_equal(ours.init(tiny.KEY, x, Mode()), variables)
    variables = jax.tree.map(lambda leaf: leaf + jnp.arange(6) / 5, variables)

    def results(module, *mode):
        def loss(params, x):
            y, moved = module.apply(variables | {"params": params}, x, *mode, mutable="batch_stats")
            return jnp.sin(y).sum(), (y, moved)

        return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(variables["params"], x)

    found, expected = results(ours, Mode(batch_stats=training)), results(flaxs)
    chex.assert_trees_all_equal_dtypes(found, expected)
    as_floats = jax.tree.map(np.float32, (found, expected))
    chex.assert_trees_all_close(*as_floats, rtol=tolerance, atol=tolerance)
