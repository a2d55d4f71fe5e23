"""Seeded properties: independent truth, and indifference to order, masks, batches and devices."""

import functools
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from tests.tiny import KEY, ROOT, environment, optimised
from uqjax import calibration, metrics
from uqjax.metrics import Bounds, Gaussian

close = functools.partial(np.testing.assert_allclose, rtol=2e-5, atol=2e-6)
seeds = pytest.mark.parametrize("seed", range(3))
N = 200


def draw(seed):
    """Rows repeat, so there are ties."""
    random = np.random.default_rng(seed)
    logits = (2 * random.normal(size=(4, 60, 3)))[:, random.integers(0, 60, N)].astype(np.float32)
    labels = (logits.mean(axis=0) + 2 * random.gumbel(size=(N, 3))).argmax(axis=1)
    samples = np.asarray(jax.nn.softmax(logits))
    return logits, samples, labels


@seeds
def test_detection_agrees_with_scikit_learn(seed):
    logits, _, labels = draw(seed)
    scores, positive = logits[0, :, 0], labels == 0
    close(metrics.average_precision(scores, positive), sk.average_precision_score(positive, scores))
    fpr, tpr, _ = sk.roc_curve(positive, scores, drop_intermediate=False)
    close(np.unique(np.array(metrics.roc_curve(scores, positive)[:2]), axis=1), [fpr, tpr])
    for level in (0.0, 0.5, 0.95, 1.0):
        close(metrics.fpr_at_tpr(scores, positive, tpr=level), fpr[tpr >= level].min())


def test_fpr95_depends_on_the_positive_class():
    scores, is_ood = np.r_[1:21, 0.5, 0.6, [100] * 18], np.repeat([0, 1], 20)
    close([metrics.fpr_at_tpr(scores, is_ood), metrics.fpr_at_tpr(-scores, 1 - is_ood)], [1, 0.1])


@seeds
def test_calibration_agrees_with_scikit_learn(seed):
    _, samples, labels = draw(seed)
    probs = samples[0].astype(float)
    confidence, correct = probs.max(axis=1), probs.argmax(axis=1) == labels
    accuracy, mean = calibration_curve(correct, confidence, n_bins=10)
    curve = np.array(metrics.reliability_curve(probs, labels, num_bins=10))
    counts, *figures, low, high = curve[:, curve[0] > 0]
    close(figures, [mean, accuracy])
    wilson = stats.binomtest(round(counts[-1] * accuracy[-1]), int(counts[-1])).proportion_ci(
        method="wilson"
    )
    close([low[-1], high[-1]], wilson)
    close(metrics.maximum_calibration_error(probs, labels, num_bins=10), abs(accuracy - mean).max())

    def gap(values, truth, edges):
        return abs(np.bincount(np.searchsorted(edges, values), truth - values)).sum() / N

    edges = np.quantile(confidence, np.arange(1, 7) / 7, method="inverted_cdf")
    by_mass = metrics.expected_calibration_error(probs, labels, num_bins=7, binning="mass")
    close(by_mass, gap(confidence, correct, edges))
    by_class = [gap(probs[:, c], labels == c, np.arange(1, 15) / 15) for c in range(3)]
    close(metrics.classwise_calibration_error(probs, labels), np.mean(by_class))


@seeds
def test_sample_figures_agree_with_scipy(seed):
    logits, samples, _ = draw(seed)
    mean, votes = samples.mean(axis=0), samples.argmax(axis=-1)
    close(metrics.predictive_entropy(samples), stats.entropy(mean, axis=-1))
    close(metrics.expected_entropy(samples), stats.entropy(samples, axis=-1).mean(axis=0))
    close(metrics.probability_variance(samples), samples.var(axis=0).sum(axis=-1))
    close(metrics.disagreement(samples), (votes[:, None] != votes[None]).sum(axis=(0, 1)) / 12)
    close(metrics.member_correlation(samples), np.corrcoef(samples.reshape(4, -1)))
    close(metrics.ood_score(samples, score="confidence"), 1 - mean.max(axis=-1))
    energy = -special.logsumexp(logits, axis=-1).mean(axis=0)
    close(metrics.ood_score(logits, score="energy", from_logits=True), energy)
    ecdf = stats.ecdf(stats.entropy(mean, axis=-1)).cdf.evaluate([0.5, 0.9])
    close(metrics.entropy_cdf(mean, [0.5, 0.9]), ecdf)


@seeds
def test_risk_coverage_by_brute_force(seed):
    _, samples, labels = draw(seed)
    confidence, wrong = samples[0].max(axis=1), samples[0].argmax(axis=1) != labels
    answered = [confidence >= threshold for threshold in np.sort(confidence)[::-1]]
    risks = [wrong[rows].mean() for rows in answered]
    close(metrics.risk_coverage_curve(samples[0], labels)[1:], [np.mean(answered, axis=1), risks])
    close(metrics.aurc(samples[0], labels), np.mean(risks))
    close(metrics.aurc(samples[0], labels, confidence=np.zeros(N)), wrong.mean())


def test_regression_agrees_with_scipy():
    mean, std, target = np.array([-1.0, 0.5, 2.0]), np.array([0.3, 1.0, 0.5]), 0.2

    def squared_gap(x):
        return (stats.norm.cdf(x, mean, std).mean() - (x >= target)) ** 2

    crps = integrate.quad(squared_gap, -10, 10, points=[target])[0]
    close(metrics.mixture_crps(Gaussian(mean[:, None], std[:, None] ** 2), [target]), crps)
    prediction = Gaussian(mean, std**2)
    close(metrics.prediction_interval(prediction, level=0.8), stats.norm.interval(0.8, mean, std))
    # The target is 4, 0.3 and 3.6 standard deviations away.
    curve = metrics.regression_calibration_curve(prediction, [target] * 3, [0.2, 0.3, 0.9999, 1])
    close(curve, [0, 1 / 3, 2 / 3, 1])


def _gaussian(x):
    return Gaussian(x[:, :2], x[:, 1:] + 0.1)


# Each takes probabilities [N, 3] and labels [N].
REDUCTIONS = {
    "ece_by_mass": functools.partial(metrics.expected_calibration_error, binning="mass"),
    "classwise": functools.partial(metrics.classwise_calibration_error, binning="mass"),
    "maximum": metrics.maximum_calibration_error,
    "aurc": metrics.aurc,
    "auroc": lambda x, y, **kw: metrics.auroc(x[:, 0], y == 0, **kw),
    "precision": lambda x, y, **kw: metrics.average_precision(x[:, 0], y == 0, **kw),
    "fpr": lambda x, y, **kw: metrics.fpr_at_tpr(x[:, 0], y == 0, **kw),
    "cdf": lambda x, y, **kw: metrics.entropy_cdf(x, jnp.array([0.5]), **kw),
    "correlation": lambda x, y, **kw: metrics.member_correlation(jnp.stack([x, x[:, ::-1]]), **kw),
    "crps": lambda x, y, **kw: metrics.gaussian_crps(_gaussian(x), x[:, 1:], **kw),
    "coverage": lambda x, y, **kw: metrics.interval_coverage(
        Bounds(-x[:, 0], x[:, 0] + 1), y, **kw
    ),
    "width": lambda x, y, **kw: metrics.interval_width(Bounds(-x, x), **kw),
    "temperature": calibration.fit_temperature,
    "variance": lambda x, y, **kw: calibration.fit_variance_scale(_gaussian(x), x[:, 1:], **kw),
    "aps": functools.partial(calibration.conformal_threshold, score="aps"),
    "radius": lambda x, y, **kw: calibration.conformal_radius(_gaussian(x), x[:, 1:], **kw),
    "abstention": functools.partial(calibration.abstention_threshold, risk=0.6),
}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_order_and_masked_rows_do_not_matter_under_jit_and_vmap(name):
    metric, (_, samples, labels) = REDUCTIONS[name], draw(0)
    expected = metric(samples[0], labels)
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(N + 50), (3, 1)), axis=1)
    probs = np.concatenate([samples[0], np.full((50, 3), np.nan)])[orders]
    padded_labels = np.concatenate([labels, np.full(50, -1)])[orders]
    close(jax.jit(jax.vmap(metric))(probs, padded_labels, where=orders < N), [expected] * 3)


def test_gradient_of_nll_ignores_masked_rows():
    logits, where = jnp.array([[1.0, 0.0], [jnp.nan, 0.0]]), jnp.array([True, False])
    gradient = jax.grad(metrics.nll)(logits, jnp.array([1, 0]), from_logits=True, where=where)
    close(gradient, [[special.expit(1), -special.expit(1)], [0, 0]])


@seeds
def test_streaming_equals_one_shot_for_any_split(seed):
    _, samples, labels = draw(seed)
    probs, batch_of = samples[0], np.random.default_rng(seed).integers(0, 5, N)
    masks = batch_of[None] == np.arange(6)[:, None]  # The last batch is empty.
    gaussians, targets = Gaussian(samples[..., :2], samples[..., 1:] + 0.1), probs[:, 1:]
    scores = {"error": metrics.error_rate, "nll": metrics.nll, "brier": metrics.brier_score}
    scores["ece"] = metrics.expected_calibration_error
    of_classes = {name: score(probs, labels) for name, score in scores.items()}
    of_values = {
        "rmse": metrics.rmse(gaussians.mean.mean(axis=0), targets),
        "nll": metrics.mixture_nll(gaussians, targets),
        "crps": metrics.mixture_crps(gaussians, targets),
    }

    def check(empty, data, expected):
        scanned, _ = jax.lax.scan(lambda t, m: (t.update(*data, where=m), None), empty, masks)
        merged = jax.vmap(lambda m: empty.update(*data, where=m))(masks).merge_leading_axis()
        for totals in (scanned, merged):
            assert totals.num_examples == N
            chex.assert_trees_all_close(totals.compute(), expected, rtol=1e-5)

    of_classes["entropy"] = metrics.entropy(probs).mean()
    check(metrics.ClassificationTotals.empty(), (probs, labels), of_classes)
    check(metrics.RegressionTotals.empty(), (gaussians, targets), of_values)


def test_streaming_counts_past_float32():
    totals = metrics.ClassificationTotals.empty().update([[0.9, 0.1]], [1])
    for _ in range(26):
        totals = totals.merge(totals)

    def add_right_ones(totals):
        return jax.lax.fori_loop(0, 1001, lambda _, t: t.update([[0.9, 0.1]], [0]), totals)

    # With the optimisations that users have, which must not cancel the compensation.
    totals = optimised(add_right_ones)(totals)
    assert totals.num_examples == 2**26 + 1001
    assert 1 - float(totals.compute()["error"]) == pytest.approx(1001 / 2**26, rel=0.02)


SHARDED = """
import jax, numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
from tests.metrics.test_properties import REDUCTIONS, close, draw, metrics
_, samples, labels = draw(0)
data = samples[0], labels
for kind in (AxisType.Auto, AxisType.Explicit):
    mesh = jax.make_mesh((4,), ("data",), axis_types=(kind,))
    sharded = jax.device_put(data, NamedSharding(mesh, P("data")))
    for metric in (metrics.nll, metrics.expected_calibration_error, REDUCTIONS["auroc"]):
        close(jax.jit(metric)(*sharded), metric(*data))
    close(metrics.aurc(*sharded), metrics.aurc(*data))

def total(probs, labels):
    own = metrics.ClassificationTotals.empty().update(probs, labels)
    return jax.lax.all_gather(own, "data").merge_leading_axis().compute()["nll"][None]

on_devices = jax.shard_map(total, mesh=mesh, in_specs=P("data"), out_specs=P("data"))
close(on_devices(*sharded), metrics.nll(*data))
print("agree")
"""


@pytest.mark.slow
def test_sharded_arrays():
    env = environment(4)
    assert subprocess.check_output([sys.executable, "-c", SHARDED], cwd=ROOT, env=env) == b"agree\n"


def calibrated(key, size):
    """Predictions whose labels are drawn from them."""
    first, second = jax.random.split(key)
    logits = 2 * jax.random.normal(first, (size, 4))
    return jax.nn.softmax(logits), jax.random.categorical(second, logits)


@pytest.mark.slow
@pytest.mark.parametrize("metric", [metrics.error_rate, metrics.nll])
def test_bootstrap_intervals_cover(metric):
    truth = optimised(lambda key: metric(*calibrated(key, 10**6)))(KEY)

    def covers(key):
        data_key, key = jax.random.split(key)
        _, low, high = metrics.bootstrap(
            metric, *calibrated(data_key, 200), key=key, num_resamples=300
        )
        return (low <= truth) & (truth <= high)

    keys = jax.random.split(jax.random.key(1), 500)
    assert 0.92 < optimised(jax.vmap(covers))(keys).mean() < 0.98


def test_paired_difference_agrees_with_scipy_under_a_mask():
    probs, labels = calibrated(KEY, 400)
    flatter = np.sqrt(probs) / np.sqrt(probs).sum(axis=1, keepdims=True)
    gaps = np.log(np.asarray(probs / flatter)[np.arange(400), labels])[:100]
    ours = metrics.paired_difference(
        metrics.nll, flatter, probs, labels, key=KEY, where=np.arange(400) < 100, num_resamples=4000
    )
    theirs = stats.bootstrap(
        [gaps], np.mean, method="percentile", random_state=0
    ).confidence_interval
    np.testing.assert_allclose(ours, [gaps.mean(), *theirs], atol=0.006)


def test_spread_over_keys_and_ece_if_calibrated():
    spread = metrics.spread_over_keys(
        lambda k: 3 + 2 * jax.random.normal(k), key=KEY, num_keys=4000
    )
    np.testing.assert_allclose(spread, [3, 2], atol=0.1)
    floor = metrics.ece_if_calibrated(np.tile([0.7, 0.3], (100, 1)), key=KEY, num_draws=4000)
    assert floor.value == pytest.approx(
        stats.binom(100, 0.7).expect(lambda k: abs(k / 100 - 0.7)), rel=0.05
    )


@pytest.mark.parametrize(
    ("score", "random", "exact"), [("lac", False, True), ("aps", True, True), ("aps", False, False)]
)
def test_conformal_sets_cover(score, random, exact):
    def coverage(key):
        data_key, *keys = jax.random.split(key, 3)
        first, second = keys if random else (None, None)
        probs, labels = calibrated(data_key, 219)
        probs = jax.nn.softmax(2 * jnp.log(probs))  # Overconfident, which must not matter.
        threshold = calibration.conformal_threshold(probs[:19], labels[:19], score=score, key=first)
        sets = calibration.conformal_sets(probs[19:], threshold, score=score, key=second)
        return sets[jnp.arange(200), labels[19:]].mean()

    covered = jax.jit(jax.vmap(coverage))(jax.random.split(KEY, 2000)).mean()
    assert 0.895 < covered < (0.905 if exact else 0.93)


def test_conformal_intervals_cover():
    def coverage(key):
        targets, prediction = jax.random.t(key, 3, (39,)), Gaussian(jnp.zeros(39), jnp.ones(39))
        radius = calibration.conformal_radius(prediction, targets, where=jnp.arange(39) < 19)
        bounds = calibration.conformal_intervals(prediction, radius)
        return metrics.interval_coverage(bounds, targets, where=jnp.arange(39) >= 19)

    assert jax.vmap(coverage)(jax.random.split(KEY, 4000)).mean() == pytest.approx(0.9, abs=0.005)


def test_temperature():
    fit = functools.partial(calibration.fit_temperature, [[3.0, 0.0]] * 5, from_logits=True)
    close(fit([0, 0, 0, 0, 1]), 3 / np.log(4))
    for labels, bound in (([0] * 5, 0.01), ([1] * 5, 100)):
        with pytest.warns(UserWarning, match="bound"):
            close(fit(labels), bound)


def test_too_little_data_for_a_decision_warns():
    probs, labels = calibrated(KEY, 7)
    with pytest.warns(UserWarning, match="too few"):
        threshold = calibration.conformal_threshold(probs, labels, alpha=0.05)
    assert calibration.conformal_sets([[1.0, 0.0, 0.0, 0.0]], threshold).all()
    with pytest.warns(UserWarning, match="No threshold"):
        assert calibration.abstention_threshold([[0.9, 0.1]], [1], risk=0.1) == np.inf


def test_confident_logits_keep_their_ranks():
    close(metrics.aurc([[20, 0], [30, 0], [40, 0]], [1, 0, 0], from_logits=True), 1 / 9)
    for score in ("lac", "aps"):
        options = {"score": score, "from_logits": True}
        threshold = calibration.conformal_threshold([[40, 0, -40]] * 9, [1] * 9, **options)
        sets = calibration.conformal_sets([[30, 0, -40]], threshold, **options)
        assert sets.tolist() == [[True, True, False]]


def test_gradients_of_temperature_scaling():
    logits, labels = jnp.array([[3.0, 0.0]] * 5), jnp.array([0, 0, 0, 0, 1])
    fitted = jax.grad(lambda s: calibration.fit_temperature(s * logits, labels, from_logits=True))
    close(fitted(1.0), 3 / np.log(4))
    log_prob = jax.grad(lambda t: calibration.apply_temperature([[0.8, 0.2, 0.0]], t)[0, 0])
    close(log_prob(1.0), -0.2 * np.log(4))
