from functools import partial

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uqjax
from tests import tiny
from uqjax.models.conv import conv
from uqjax.models.convnets import _max_pool


def plain(x, kernel, stride, padding):
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), [(padding, padding)] * 2, dimension_numbers=layout
    )


def gradient(convolve, stride, padding):
    def loss(x, kernel):
        y = convolve(x, kernel, stride, padding)
        return jnp.sin(y).sum(), y

    return jax.jit(jax.grad(loss, argnums=(0, 1), has_aux=True))


@pytest.mark.parametrize(
    ("size", "stride", "padding", "side"),
    [
        (3, 1, 1, 32),
        (3, 1, 1, 31),  # An even width, so pixels are paired.
        (3, 1, 1, 2),  # Fewer pixels than the kernel has.
        (7, 2, 3, 5),
        (3, 1, 0, 6),
        (1, 1, 0, 5),
        (3, 2, 1, 8),
        (3, 2, 1, 1),
        (1, 2, 0, 7),
        (7, 2, 3, 12),
    ],
)
def test_cpu_forms_equal_the_native_output_and_gradients(size, stride, padding, side):
    random = np.random.default_rng(0)
    x, kernel = random.normal(size=(6, side, side + 1, 3)), random.normal(size=(size, size, 3, 5))
    native = gradient(plain, stride, padding)(x, kernel / size)
    for own_gradient in (True, False):
        ours = gradient(partial(conv, cpu_gradient=own_gradient), stride, padding)(x, kernel / size)
        chex.assert_trees_all_close(ours, native, rtol=1e-4, atol=5e-4)


@pytest.mark.parametrize("platform", ["cpu", "tpu", "cuda"])
def test_only_cpu_programs_hold_them(platform):
    program = gradient(partial(conv, cpu_gradient=True), 1, 1)
    traced = program.trace(jnp.ones((2, 8, 8, 4)), jnp.ones((3, 3, 4, 4)))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    has_matmul, has_pairs = "dot_general" in text, "tensor<3x4x4x8xf32>" in text
    assert has_matmul == has_pairs == (platform == "cpu")


@pytest.mark.parametrize("model", ["resnet8", "vgg"])
def test_bfloat16_survives_fusion_with_pooling(model):
    data, architecture = tiny.images(side=32), uqjax.Architecture(model, dtype="bfloat16")
    ensemble = tiny.random_ensemble(uqjax.methods.Deterministic(), architecture, data)
    in_float32 = tiny.random_ensemble(uqjax.methods.Deterministic(), model, data)
    found, expected = (
        uqjax.sample(e, data["x_test"], key=tiny.KEY) for e in (ensemble, in_float32)
    )
    np.testing.assert_allclose(found, expected, atol=0.03 * abs(expected).max())


def test_pooling_is_flaxs():
    x = np.random.default_rng(0).normal(size=(2, 5, 6, 3)).astype(np.float32)
    (ours, pull), (theirs, their_pull) = (
        jax.vjp(pool, x) for pool in (_max_pool, lambda x: nn.max_pool(x, (2, 2), (2, 2)))
    )
    np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(pull(ours)[0], their_pull(ours)[0])


@pytest.mark.parametrize("side", [2, 8])
def test_a_batch_on_an_explicit_mesh_stays_sharded(side):
    mesh = jax.sharding.AbstractMesh((2,), ("data",), axis_types=(jax.sharding.AxisType.Explicit,))
    sharding = jax.NamedSharding(mesh, jax.P("data"))
    x = jax.ShapeDtypeStruct((4, side, side, 3), "float32", sharding=sharding)
    convolve = partial(conv, kernel=np.ones((3, 3, 3, 5), "f"), stride=1, padding=1)
    with jax.sharding.use_abstract_mesh(mesh):
        y = jax.eval_shape(partial(convolve, cpu_gradient=False), x)
    assert y.sharding.spec[0] == "data"
