import subprocess
import sys

import jax
import numpy as np
import pytest

from tests.tiny import ROOT
from uqjax import metrics
from uqjax.metrics import Gaussian

UNIFORM = np.full((1, 10), 0.1)


@pytest.mark.parametrize(
    ("metric", "arguments", "message"),
    [
        (metrics.nll, ([[2.0, -1.0]], [0]), "from_logits"),
        (metrics.entropy, ([[0.5, 0.6]],), "from_logits"),
        (metrics.mutual_information, ([[[2.0, -1.0]]],), "from_logits"),
        (metrics.error_rate, ([[np.nan, 1.0]], [0]), "NaN"),
        (metrics.error_rate, (UNIFORM, [10]), "0 to 9"),
        (metrics.brier_score, (UNIFORM, [-1]), "0 to 9"),
        (metrics.expected_calibration_error, (UNIFORM, [1.5]), "whole numbers"),
        (metrics.auroc, ([1.0, 2.0], [1, 1]), "both labels"),
        (metrics.auroc, ([1.0, np.nan], [0, 1]), "NaN"),
        (metrics.auroc, ([1.0, 2.0], [-1, 1]), "0 to 1"),
        (metrics.rmse, ([1.0], [np.inf]), "targets"),
        (metrics.gaussian_nll, (Gaussian([0.0], [0.0]), [0.0]), "positive"),
    ],
)
def test_raises_and_is_nan_under_jit(metric, arguments, message):
    with pytest.raises(ValueError, match=message):
        metric(*arguments)
    assert np.isnan(jax.jit(metric)(*arguments)).all()


@pytest.mark.parametrize(
    ("metric", "arguments", "message"),
    [
        (metrics.nll, (np.full((3, 2), 0.5), [0, 1]), r"shape \(3,\)"),
        (metrics.nll, (np.full((5, 3, 2), 0.5), [0, 1, 0]), "log_mean_probs"),
        (metrics.rmse, (np.zeros((3, 2)), np.zeros((2, 3))), r"shape \(3, 2\)"),
        (metrics.nll, (np.zeros((0, 2)), np.zeros(0, int)), "no example"),
    ],
)
def test_wrong_shapes_raise(metric, arguments, message):
    with pytest.raises(ValueError, match=message):
        metric(*arguments)


@pytest.mark.slow
def test_import_is_light():
    heavy = "{'flax', 'optax', 'orbax', 'tensorflow_datasets', 'matplotlib', 'sklearn'}"
    code = f"import sys, uqjax.metrics; print({heavy} & set(sys.modules))"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert output.strip() == "set()"
