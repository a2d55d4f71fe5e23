"""The CRPS of large mixtures, against its closed form in float64 and against quadrature."""

import itertools

import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

from uqjax import metrics
from uqjax.metrics import Gaussian, _crps

S = 200
A, B = np.random.default_rng(0).normal(size=(2, S))
ONES, FIRST = np.ones(S), np.arange(S) == 0
# Each has its means, its variances and a target.
CASES = {
    "overlapping": (A / 2, np.exp(B / 3), 0.3),
    "identical": (0 * A, ONES, 0.0),
    "very narrow": (A, 1e-12 * ONES, 0.1),
    "narrow, and touching": (A, 1e-3 * np.exp(B), 0.1),
    "narrow, and tied": (A.round(), 1e-8 * ONES, 1.0),
    "two modes": (5 * np.sign(A), ONES, 0.0),
    "far apart": (1e3 * np.sign(A) + B, ONES, 1e3),
    "one far away": (np.where(FIRST, 1e3, A), ONES, 0.0),
    "one very wide": (A, np.where(FIRST, 1e6, 1), 0.0),
    "unequal scales": (0 * A, np.exp(4 * B), 0.5),
    "narrow among wide": (A, np.where(B > 0, 1e-10, 1), 0.5),
    "far target": (A, ONES, 1e5),
    "far from zero": (1e4 + A, ONES, 1e4),
    "tiny": (1e-15 * A, 1e-30 * ONES, 0.0),
    "huge": (1e15 * A, 1e30 * ONES, 0.0),
}
MEAN, VARIANCE, TARGETS = (np.float32(np.array(x).T) for x in zip(*CASES.values(), strict=True))


def closed_form(mean, variance, target):
    def distance(gap, variance):
        z = gap / np.sqrt(variance)
        return 2 * np.sqrt(variance) * stats.norm.pdf(z) + gap * (2 * special.ndtr(z) - 1)

    mean, variance = np.float64(mean), np.float64(variance)
    pairs = distance(mean[:, None] - mean, variance[:, None] + variance)
    return distance(mean - target, variance).mean(axis=0) - pairs.mean(axis=(0, 1)) / 2


EXPECTED = closed_form(MEAN, VARIANCE, TARGETS)


def of_one(mean, variance, target):
    return metrics.mixture_crps(Gaussian(mean[:, None], variance[:, None]), target[None])


@pytest.mark.parametrize(("column", "name"), list(enumerate(CASES)))
def test_hard_mixtures(column, name):
    mean, variance, target = (x[..., column] for x in (MEAN, VARIANCE, TARGETS))
    found = of_one(mean, variance, target)
    np.testing.assert_allclose(found, EXPECTED[column], rtol=1e-5)

    mean, std = np.float64(mean), np.sqrt(np.float64(variance))
    # Pieces that end at each component let the quadrature see the narrow ones.
    ends = np.unique([*(mean - 8 * std), *(mean + 8 * std), target])
    pieces = (
        integrate.fixed_quad(
            lambda x: (special.ndtr((x[:, None] - mean) / std).mean(axis=1) - (x > target)) ** 2,
            *piece,
            n=48,
        )[0]
        for piece in itertools.pairwise(ends)
    )
    np.testing.assert_allclose(found, sum(pieces), rtol=1e-5)


def test_mixtures_of_all_kinds_together_under_jit_and_vmap(monkeypatch):
    monkeypatch.setattr(_crps, "_VALUES_IN_CACHE", 4 * S)  # The last chunk overlaps.
    together = jax.jit(_crps.crps_of)(Gaussian(MEAN, VARIANCE), TARGETS)
    mapped = jax.jit(jax.vmap(of_one, -1))(MEAN, VARIANCE, TARGETS)
    np.testing.assert_allclose([together, mapped], [EXPECTED] * 2, rtol=1e-5)


def test_gradient_agrees_with_differences():
    given = MEAN[:, 0], VARIANCE[:, 0], TARGETS[0]
    slopes = jax.jit(jax.grad(of_one, (0, 1, 2)))(*given)
    for index, direction in enumerate((A, B, 1.0)):
        moved = (
            [np.float64(x) + step * direction if i == index else x for i, x in enumerate(given)]
            for step in (1e-5, -1e-5)
        )
        above, below = (closed_form(*each) for each in moved)
        expected = (above - below) / 2e-5
        np.testing.assert_allclose(np.sum(slopes[index] * direction), expected, rtol=1e-4)


def test_gradient_in_chunks_counts_each_example_once(monkeypatch):
    def slopes():
        return jax.jit(jax.grad(lambda x: _crps.crps_of(x, TARGETS[:3]).sum()))(samples)

    samples = Gaussian(MEAN[:5, :3], VARIANCE[:5, :3])
    expected = slopes()
    monkeypatch.setattr(_crps, "_VALUES_IN_CACHE", 10)
    np.testing.assert_allclose(slopes(), expected, rtol=1e-5, atol=1e-7)


def test_zero_variance_is_refused_unless_it_is_masked():
    samples = Gaussian(MEAN[:, :2], VARIANCE[:, :2] * np.float32([1, 0]))
    with pytest.raises(ValueError, match="positive"):
        metrics.mixture_crps(samples, TARGETS[:2])
    assert np.isnan(jax.jit(metrics.mixture_crps)(samples, TARGETS[:2]))
    masked = metrics.mixture_crps(samples, TARGETS[:2], where=[True, False])
    np.testing.assert_allclose(masked, EXPECTED[0], rtol=1e-5)


def test_it_exports_for_any_number_of_examples():
    def crps(mean):
        return metrics.gaussian_crps(Gaussian(mean, 1 + 0 * mean), 0 * mean)

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 1"), "float32")
    found = jax.export.export(jax.jit(crps))(rows).call(np.zeros((3, 1), "f"))
    assert found == pytest.approx((np.sqrt(2) - 1) / np.sqrt(np.pi))


def test_in_shard_map_only_the_means_need_be_sharded(monkeypatch):
    monkeypatch.setattr(_crps, "_VALUES_IN_CACHE", S)
    means = np.stack([A, B], axis=1)[..., None].astype("f")

    def crps(means):
        return metrics.mixture_crps(Gaussian(means, np.ones((S, 2, 1))), np.zeros((2, 1)))[None]

    mesh = jax.make_mesh((1,), ("data",), axis_types=(jax.sharding.AxisType.Auto,))
    mapped = jax.shard_map(crps, mesh=mesh, in_specs=jax.P(None, "data"), out_specs=jax.P("data"))
    np.testing.assert_allclose(jax.jit(mapped)(means), crps(means), rtol=1e-5)
