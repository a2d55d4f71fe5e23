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
    np.testing.assert_array_equal(_scan_classes(jnp.array(probs)), plain)
    np.testing.assert_array_equal(_reduce_classes(jnp.array(probs))[::2], plain[::2])


@pytest.mark.parametrize("level", [0, 3])
def test_the_top_class_of_logits_that_are_scaled_in_the_same_program(level):
    random = np.random.default_rng(0)
    logits = (4 * random.normal(size=(200, 6))).astype(np.float32)
    logits[100:] = logits[100:].round() // 4  # With ties.
    logits[::7, 2] = -np.inf
    labels = np.where(random.uniform(size=200) < 0.6, logits.argmax(1), random.integers(0, 6, 200))

    def error(logits, temperature):
        return metrics.error_rate(logits / temperature, labels, from_logits=True)

    options = {"xla_backend_optimization_level": level}
    for scaled in (error, lambda logits, _: error(logits, 0.7)):
        found = jax.jit(scaled, compiler_options=options)(logits, 0.7)
        assert found == pytest.approx(np.mean(logits.argmax(axis=1) != labels))


@pytest.mark.parametrize("row", [[-0.1, 0.5, 0.6], [0.5, -0.1, 0.6], [0.5, 0.6, -0.1]])
def test_a_negative_probability_is_refused_though_the_row_sums_to_1(row):
    with pytest.raises(ValueError, match="non-negative"):
        metrics.nll([row], [0])


def test_the_gradient_of_ece_reaches_the_top_class():
    probs, labels = jnp.array([[0.25, 0.75], [0.9, 0.1]]), jnp.array([0, 0])
    gradient = jax.grad(metrics.expected_calibration_error)(probs, labels)
    np.testing.assert_allclose(gradient, [[0, 0.5], [-0.5, 0]])
