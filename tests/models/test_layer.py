import chex
import jax
import numpy as np
import pytest

import uqjax
from tests import tiny
from uqjax.models.architecture import build
from uqjax.models.modules import Mode
from uqjax.models.noise import BranchNoise


@pytest.mark.slow
def test_unrolling_changes_neither_gradients_nor_statistics():
    network = build(uqjax.Architecture("resnet14"))
    x = np.random.default_rng(0).normal(size=(4, 8, 8, 3))
    variables = tiny.random_variables(jax.eval_shape(network.init, tiny.KEY, x))

    def gradient(unroll):
        def loss(variables):
            mode = Mode(True, BranchNoise(0.5, per_example=True), tiny.KEY, unroll=unroll)
            output, updated = network.apply(variables, x, mode)
            return output.mean(), updated

        traced = jax.jit(jax.grad(loss, has_aux=True)).trace(variables)
        assert ("scan" in str(traced.jaxpr)) != bool(unroll)
        return traced.lower().compile()(variables)

    chex.assert_trees_all_close(gradient(2), gradient(0), rtol=1e-4, atol=1e-5)
