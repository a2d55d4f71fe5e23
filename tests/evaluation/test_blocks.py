"""Scoring a block of rows at a time: against the metrics on whole arrays, and from files."""

import io
import shutil
import tracemalloc
import types
import zipfile

import chex
import jax
import numpy as np
import pytest
from scipy import special

import uqjax
from uqjax import InputError, metrics
from uqjax.calibration import _conformal
from uqjax.data import npz, npz_rows
from uqjax.evaluation.predictions import Predictions
from uqjax.evaluation.scoring import score_samples
from uqjax.machine import blocks
from uqjax.tasks import Classification, Probabilities, Regression

S, N, C = 6, 110, 4
RANDOM = np.random.default_rng(0)
LOGITS, OOD = np.float32(2 * RANDOM.normal(size=(2, 1, N, C)) + RANDOM.normal(size=(2, S, N, C)))
LABELS = (LOGITS[0] + 2 * RANDOM.gumbel(size=(N, C))).argmax(axis=1)
ARRAYS = {"logits": LOGITS, "labels": LABELS, "ood_logits": OOD}
GAUSSIANS = {"mean": LOGITS, "variance": np.exp(OOD / 2), "targets": LOGITS[0] + OOD[1]}
KEY = jax.random.key(0)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    """Blocks have 40 rows, and the last has 30. Even labels are left in their file."""
    monkeypatch.setattr(blocks, "BLOCK_VALUES", S * 40 * C)
    monkeypatch.setattr(npz_rows, "_PIECE", 500)


def assert_has(results, expected):
    found = {name: results[name] for name in expected}
    assert found == pytest.approx(jax.tree.map(float, expected), rel=1e-5, abs=1e-6)


def saved(tmp_path, arrays, save=np.savez):
    save(path := tmp_path / "predictions.npz", **arrays)
    return path


@pytest.mark.parametrize("kind", [Classification, Probabilities])
def test_a_report_on_classes_agrees_with_the_metrics(kind):
    task, form = kind(tuple("abcd")), {"from_logits": kind.from_logits}
    samples, ood = LOGITS.copy(), OOD
    samples[:, np.arange(9), (LABELS[:9] + 1) % C] = -np.inf
    samples[:, 9:20] = samples[:1, 9:20]
    if not task.from_logits:
        samples, ood = special.softmax(samples, -1), special.softmax(ood, -1)
    results = score_samples(Predictions(task, samples, LABELS, ood), 3)

    def auroc(samples, ood, score):
        both = metrics.ood_score(jax.numpy.concatenate([samples, ood], 1), score=score, **form)
        return metrics.auroc(both, np.arange(2 * N) >= N)

    @jax.jit
    def point(samples, ood):
        means = {
            "entropy": metrics.predictive_entropy(samples, **form).mean(),
            "mutual_information": metrics.mutual_information(samples, **form).mean(),
        }
        return task.scores(samples, LABELS) | means | {"ood_auroc": auroc(samples, ood, "entropy")}

    @jax.jit
    def more(samples, ood):
        mean = metrics.log_mean_probs(samples, **form) if task.from_logits else samples.mean(0)
        given = mean, LABELS
        others = ["mutual_information", "confidence", *["energy", "max_logit"] * task.from_logits]
        return {
            "ece_if_calibrated": metrics.ece_if_calibrated(mean, key=KEY, **form).value,
            "ece_equal_mass": metrics.expected_calibration_error(*given, binning="mass", **form),
            "classwise_ece": metrics.classwise_calibration_error(*given, **form),
            "max_calibration_error": metrics.maximum_calibration_error(*given, **form),
            "brier_top_label": metrics.brier_score(*given, top_label=True, **form),
            "aurc": metrics.aurc(*given, **form),
            "expected_entropy": metrics.expected_entropy(samples, **form).mean(),
            "probability_variance": metrics.probability_variance(samples, **form).mean(),
            "disagreement": metrics.disagreement(samples, **form).mean(),
            "correlation": metrics.member_correlation(samples, **form)[
                np.triu_indices(S, 1)
            ].mean(),
        } | {f"auroc_{name}": auroc(samples, ood, name) for name in others}

    assert [each["num_samples"] for each in results["curve"]] == [1, 2, 3, 6]
    assert_has(results["curve"][1], point(samples[:2], ood[:2]))
    assert_has(results["curve"][3], point(samples, ood))
    assert_has(results["ood"] | results, more(samples, ood))


def test_a_report_on_values_agrees_with_the_metrics():
    results, targets = uqjax.score(GAUSSIANS), GAUSSIANS["targets"]
    task = Regression((0.0,) * C, (1.0,) * C)

    @jax.jit
    def figures(samples):
        bounds = metrics.prediction_interval(mixture := metrics.mixture_moments(samples))
        means = {
            "variance": mixture.variance.mean(),
            "aleatoric_variance": metrics.aleatoric_variance(samples).mean(),
            "epistemic_variance": metrics.epistemic_variance(samples).mean(),
        }
        return task.scores(samples, targets) | means, {
            "crps": metrics.mixture_crps(samples, targets),
            "coverage_95": metrics.interval_coverage(bounds, targets),
            "width_95": metrics.interval_width(bounds),
        }

    point, more = figures(metrics.Gaussian(LOGITS, GAUSSIANS["variance"]))
    assert_has(results, point | more)
    assert_has(results["curve"][1], figures(metrics.Gaussian(LOGITS[:2], np.exp(OOD[:2] / 2)))[0])


def test_many_classes_and_a_label_whose_probability_underflows():
    logits = RANDOM.normal(size=(3, 20, 70)).astype(np.float32)
    logits[:, 0, 0] = -500
    found = Classification(tuple(map(str, range(70)))).tally(logits, np.zeros(20, int)).by_example
    logs = special.logsumexp(special.log_softmax(np.float64(logits), -1), axis=0, b=1 / 3)
    np.testing.assert_allclose(found["nll"], -logs[:, 0], rtol=1e-5)
    np.testing.assert_allclose(found["entropy"], special.entr(np.exp(logs)).sum(1), rtol=1e-5)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "i2"])
@pytest.mark.parametrize("part", [np.s_[:], np.s_[0], np.s_[0, :, 0]])
def test_rows_of_a_stored_array(tmp_path, monkeypatch, save, order, dtype, part):
    monkeypatch.setattr(npz_rows, "_PIECE", 100)
    array = np.array(LOGITS[part], dtype, order=order)
    stored = npz_rows.open_npz(saved(tmp_path, {"a": LABELS, "x": array}, save), ["x"])["x"]
    whole = array.reshape(npz_rows.with_three_axes(array.shape))
    for rows in (slice(0, 7), slice(100, 200)):
        np.testing.assert_array_equal(stored.rows(rows), whole[:, rows])
    np.testing.assert_array_equal(stored, array)


@pytest.mark.filterwarnings("ignore:.*fitted on only")
@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        (ARRAYS | {"val_logits": LOGITS, "val_labels": LABELS}, {"scale_samples": True}),
        (GAUSSIANS | {f"val_{name}": np.float64(x) for name, x in GAUSSIANS.items()}, {}),
    ],
)
def test_a_file_in_blocks_gives_the_figures_of_whole_arrays(tmp_path, monkeypatch, arrays, options):
    options = options | {"calibrate": True, "coverage": 0.8}
    path = saved(tmp_path, arrays, np.savez_compressed)
    found = uqjax.score(path, **options)
    monkeypatch.setattr(blocks, "BLOCK_VALUES", LOGITS.size)
    expected = uqjax.score(arrays, **options)
    for results in (found, expected):
        results["decisions"]["conformal"]["fitted"].pop("score", None)
    chex.assert_trees_all_close(found, expected, rtol=1e-5)


def test_memory_is_a_small_share_of_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 2**14)
    monkeypatch.setattr(npz_rows, "_PIECE", 2**16)
    path = saved(tmp_path, {"logits": RANDOM.random((50, N, 500), np.float32), "labels": LABELS})
    uqjax.score(path)  # Compiling takes memory of its own.
    tracemalloc.start()
    try:
        uqjax.score(path)
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


def test_ranked_conformal_scores_in_chunks(monkeypatch):
    def found():
        scores = _conformal._checked_scores(special.log_softmax(LOGITS[0], -1), "aps", KEY, 0, 0)
        return np.asarray(scores)

    expected = found()
    monkeypatch.setattr(_conformal, "_VALUES_TO_RANK", 40 * C)
    np.testing.assert_allclose(found(), expected, rtol=1e-5)


def with_value(array, value):
    array = np.float64(array)
    array[3, 95, 1] = value
    return array


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (ARRAYS | {"ood_logits": with_value(OOD, np.nan)}, "row 95 of ood_logits"),
        (ARRAYS | {"logits": with_value(LOGITS, 1e300)}, "row 95 of logits"),
        (
            {"probs": with_value(special.softmax(LOGITS, -1), 2), "labels": LABELS},
            "row 95 of probs",
        ),
        (GAUSSIANS | {"variance": with_value(np.exp(OOD), 0)}, "positive.*row 95"),
        (GAUSSIANS | {"mean": with_value(LOGITS, np.inf)}, "means hold.*row 95"),
        (GAUSSIANS | {"variance": np.exp(OOD[:2])}, "but variance is"),
        (GAUSSIANS | {"targets": np.zeros(N)}, "targets .* needs the 4 columns"),
        (ARRAYS | {"logits": LOGITS.astype(object)}, "never unpickled"),
        (ARRAYS | {"logits": LOGITS.astype(str)}, "must hold numbers"),
    ],
)
def test_bad_values_in_a_later_block(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        uqjax.score(saved(tmp_path, arrays))


def test_a_damaged_file_and_a_full_disk(tmp_path, monkeypatch):
    path = saved(tmp_path, ARRAYS)
    path.write_bytes(path.read_bytes().replace(LOGITS[-1, -1].tobytes(), bytes(4 * C)))
    with pytest.raises(InputError, match=r"damaged.*CRC"):
        uqjax.score(path)
    with zipfile.ZipFile(path, "w") as archive:
        np.save(whole := io.BytesIO(), LOGITS)
        archive.writestr("logits.npy", whole.getvalue()[:-4])
    with pytest.raises(InputError, match=r"damaged.*cut short"):
        uqjax.score(path)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: types.SimpleNamespace(free=100))
    with pytest.raises(InputError, match="Set TMPDIR"):
        uqjax.score(saved(tmp_path, ARRAYS, np.savez_compressed))


def test_only_what_is_read_whole_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(npz, "MAX_BYTES", 9 * N + 128)  # The labels fit, and the samples do not.
    assert uqjax.score(saved(tmp_path, ARRAYS))["num_examples"] == N
    monkeypatch.setattr(npz, "MAX_BYTES", N)
    with pytest.raises(InputError, match="the limit is"):
        uqjax.score(saved(tmp_path, ARRAYS))


def test_arrays_that_are_not_scored_are_not_checked():
    unused = {"y_mean": 3.0, "ood_targets": None}
    assert uqjax.score(GAUSSIANS | unused) == uqjax.score(GAUSSIANS)


def test_samples_without_an_axis_for_the_target_are_explained():
    arrays = {name: values[..., 0] for name, values in GAUSSIANS.items()}
    with pytest.raises(InputError, match=r"samples of one target.*\[S, N, 1\]"):
        uqjax.score(arrays)
