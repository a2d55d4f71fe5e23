"""The end of training chooses the views and the sampling rate on the validation rows."""

import numpy as np
import pytest

import uqjax
from tests.inference import noisy
from tests.inference.noisy import QUICK
from tests.tiny import KEY
from uqjax.evaluation.choosing import _highest_good_rate, is_clearly_lower
from uqjax.tasks import Classification


def images(is_mirror_alike):
    """The class is how bright the image is, or else which side of it is brighter."""
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 1100)
    pattern = np.ones(8) if is_mirror_alike else np.linspace(-1.5, 1.5, 8)
    x = 128 + 30 * random.normal(size=(1100, 8, 8)) + 5 * (2 * y[:, None, None] - 1) * pattern
    parts = (np.split(a, [100, 1000]) for a in (x.clip(0, 255).astype(np.uint8), y))
    splits = zip(("train", "val", "test"), *parts, strict=True)
    return {f"{n}_{split}": a for split, *both in splits for n, a in zip("xy", both, strict=True)}


@pytest.mark.parametrize(("is_mirror_alike", "views"), [(True, 2), (False, 1)])
def test_the_mirror_image_is_used_only_where_it_helps(is_mirror_alike, views):
    model = uqjax.fit("deterministic", "mlp", images(is_mirror_alike), key=KEY, **QUICK)
    assert model.calibration.scheme.views == views


def test_the_raw_figures_stay_those_of_the_method_and_the_users_options_win(tmp_path):
    data = images(is_mirror_alike=True)
    uqjax.fit("deterministic", "mlp", data, key=KEY, workdir=tmp_path, **QUICK)
    model = uqjax.load(tmp_path)
    results, x, y = uqjax.evaluate(model, data), data["x_test"], data["y_test"]
    assert (results["views"], results["calibrated"]["views"]) == (1, 2)
    assert results["calibrated"]["cost"]["plain_passes"] == 2
    raw = uqjax.metrics.nll(uqjax.sample(model, x, key=KEY)[0], y, from_logits=True)
    assert results["nll"] == pytest.approx(float(raw), rel=1e-5)
    ours = uqjax.metrics.nll(model.apply(x).probs, y)
    assert results["calibrated"]["nll"] == pytest.approx(float(ours), rel=1e-5)

    assert uqjax.evaluate(model, data, num_samples=1)["calibrated"]["views"] == 1
    for asked in {"views": 1}, {"mirror": False}, {"num_samples": 1}:
        other = uqjax.fit("deterministic", "mlp", data, key=KEY, **asked, **QUICK)
        assert other.calibration.scheme.views == 1


def test_a_harmful_rate_is_lowered_unless_the_user_gave_it():
    data, options = noisy.arrays(), QUICK | {"key": KEY, "num_samples": 2}
    init = uqjax.fit("deterministic", "mlp", data, key=KEY, **QUICK)
    options |= {"init": init, "epochs": 0, "drop_rate": 0.9}
    model = uqjax.fit("mc_dropout", None, data, **options)
    assert model.calibration.scheme.rate < 0.9 == model.noise.rate
    given = uqjax.fit("mc_dropout", None, data, sampling_rate=0.9, **options)
    assert given.calibration.scheme.rate == 0.9
    ours, theirs, plain = (uqjax.evaluate(m)["calibrated"]["nll"] for m in (model, given, init))
    assert ours < 1.03 * plain < theirs


@pytest.mark.parametrize(
    ("losses", "chosen"),
    [([5, 5, 5, 5], 0), ([5, 4, 4, 6], 1), ([5, 5, 4, 4], 2), ([7, 6, 5, 4], 3), ([4, 5, 1, 5], 0)],
)
def test_the_highest_rate_wins_a_tie(losses, chosen):
    rows = lambda rate: np.full(10, losses[rate])  # noqa: E731
    assert _highest_good_rate(Classification(()), 0, [1, 2, 3], rows) == chosen


def test_noise_that_is_known_to_harm_gets_no_benefit_of_the_doubt():
    noise = np.tile([-3, 3], 50)
    rows = [np.full(100, 2.0), 1.2 + noise, 1.1 + noise, np.ones(100)]
    assert _highest_good_rate(Classification(()), 0, [1, 2, 3], rows.__getitem__) == 3


def test_a_gain_must_pass_both_one_percent_and_its_standard_error():
    task, theirs, noise = Classification(()), np.ones(100), np.tile([-1, 1], 50)
    assert is_clearly_lower(task, 0.98 * theirs, theirs)
    assert not is_clearly_lower(task, 0.995 * theirs, theirs)
    assert not is_clearly_lower(task, 0.98 * theirs + 0.3 * noise, theirs)
