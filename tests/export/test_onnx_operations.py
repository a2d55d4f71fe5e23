"""Translated functions against JAX's own results."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from uqjax import InputError
from uqjax.exporting import onnx_file

X = np.random.default_rng(0).normal(size=(3, 6, 5, 4)).astype(np.float32)
KERNEL = np.random.default_rng(1).normal(size=(3, 2, 2, 6)).astype(np.float32)
ACTIVATIONS = (nn.elu, nn.gelu, nn.leaky_relu, nn.relu6, nn.silu, nn.softplus, nn.tanh, jnp.sin)


def translated(function, count=1):
    batch = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *X.shape[1:]), X.dtype)
    metadata = {"outputs": [f"output{i}" for i in range(count)]}
    return onnx_file.load(onnx_file.serialise(function, batch, metadata))


def layers(x):
    layout = ("NHWC", "HWIO", "NHWC")
    carried = lax.scan(lambda h, w: (h * w + x, h), x, np.float32([2, -1, 3]))
    return (
        *(activation(x) for activation in ACTIVATIONS),
        nn.gelu(x, approximate=False),
        nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1))),
        nn.avg_pool(x, (2, 3), (2, 1), "SAME"),
        lax.conv_general_dilated(x, KERNEL, (2, 1), ((0, 2), (1, 0)), None, (1, 2), layout, 2),
        jnp.einsum("nhwc,nhvd->wdncv", x, x),
        x[:, 1::2, ::3],
        x[:, 1:4, :, -1],
        x[:, np.array([4, 0, 0])],
        jnp.pad(jnp.flip(x, (1, 3)), ((0, 0), (1, 2), (0, 0), (3, 0)), constant_values=7),
        jnp.concatenate([jnp.ones((2 * x.shape[0], 6, 5, 4)), x]),
        jnp.stack([x, x**3], axis=2),
        lax.top_k(x, 2)[1],
        *carried,
    )


def test_layers():
    expected = jax.jit(layers)(X)
    found = translated(layers, len(expected))(X)
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-5, err_msg=str(number), strict=True)


def test_a_small_variance_keeps_its_digits():
    x = np.linspace(-30, 0, X.size, dtype=np.float32).reshape(X.shape)
    (found,) = translated(lambda x: [nn.softplus(x)])(x)
    np.testing.assert_allclose(found, np.log1p(np.exp(np.float64(x))), rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: jax.lax.cummax(x, 1), "the JAX operation cummax"),
        (lambda x: x + jax.random.normal(jax.random.key(0)), "random numbers"),
        (lambda x: x[:, np.array([0, 1]), np.array([1, 0])], "indexing that is no slice"),
    ],
)
def test_what_has_no_translation_is_refused_by_name(function, reason):
    with pytest.raises(InputError, match=f"{reason}.*stablehlo"):
        translated(lambda x: [function(x)])
