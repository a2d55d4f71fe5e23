import jax
import jax.numpy as jnp
import numpy as np
import pytest

from uqjax import metrics
from uqjax.metrics._distribution import _reduce_classes, _scan_classes
from uqjax.metrics._ranking import _sorted


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_integer_sort_is_the_plain_one(dtype):
    special = [0.0, -0.0, np.inf, -np.inf, 1e-30, -1e-30, 1.0, 1.0]
    scores = np.r_[special, np.random.default_rng(0).normal(size=100) * 1e3].astype(dtype)
    with jax.enable_x64(dtype == np.float64):
        np.testing.assert_array_equal(_sorted(jnp.array(scores)), np.sort(scores), strict=True)
    assert jax.grad(lambda x: _sorted(x)[0])(jnp.array([2.0, -1.0])).tolist() == [0, 1]


def test_one_pass_over_the_classes_is_the_three_plain_ones():
    probs = np.random.default_rng(0).integers(0, 4, (3, 50, 5)).astype(np.float32)  # Many ties.
    plain = probs.max(-1), probs.argmax(-1), probs.sum(-1)
    for reduce in (_scan_classes, _reduce_classes):
        np.testing.assert_array_equal(reduce(jnp.array(probs)), plain)


@pytest.mark.parametrize("row", [[-0.1, 0.5, 0.6], [0.5, -0.1, 0.6], [0.5, 0.6, -0.1]])
def test_a_negative_probability_is_refused_though_the_row_sums_to_1(row):
    with pytest.raises(ValueError, match="non-negative"):
        metrics.nll([row], [0])


def test_the_gradient_of_ece_reaches_the_top_class():
    probs, labels = jnp.array([[0.25, 0.75], [0.9, 0.1]]), jnp.array([0, 0])
    gradient = jax.grad(metrics.expected_calibration_error)(probs, labels)
    np.testing.assert_allclose(gradient, [[0, 0.5], [-0.5, 0]])
