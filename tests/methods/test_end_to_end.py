"""Every method through train, save, load and evaluate, on both tasks."""

import itertools

import jax
import numpy as np
import pytest

import uqjax
from tests import tiny
from tests.tiny import KEY, command
from uqjax.methods.registry import all_methods


@pytest.mark.parametrize(
    ("method", "make_data"),
    tiny.slow_except(
        itertools.product(all_methods(), [tiny.blobs, tiny.lines]),
        ("mcsd", tiny.blobs),
        ("sub_ensemble", tiny.lines),
    ),
)
def test_method(tmp_path, method, make_data):
    data, workdir = make_data(), tmp_path / "run"
    dataset = tiny.saved(tmp_path / "data.npz", data)
    flags = {"method": method, "dataset": dataset, "epochs": 40, "workdir": workdir}
    if make_data is tiny.lines and method not in ("deterministic", "mcsd", "sbn"):
        flags["model"] = "mlp"  # It compiles faster, and the other task covers the default model.
    if method == "mc_dropconnect":
        # Its default rate, on every kernel, is far noisier than this data, and so underconfident.
        flags["drop_rate"] = 0.01
    if method == "batch_ensemble":
        flags["epochs"] = 160  # Each member learns from a quarter of each batch.
    results = command("train", "--json", **flags).json
    assert command("evaluate", "--json", workdir=workdir).json == results

    samples = uqjax.sample(uqjax.load(workdir), data["x_test"], key=KEY)
    if make_data is tiny.blobs:
        probs = np.asarray(jax.nn.softmax(samples)).mean(axis=0)
        assert results["nll"] == pytest.approx(
            -np.log(probs[range(40), data["y_test"]]).mean(), abs=1e-5
        )
        assert results["error"] <= 0.05
    else:
        errors = samples.mean.mean(axis=0) - data["y_test"]
        assert results["rmse"] == pytest.approx(np.sqrt((errors**2).mean()), rel=1e-4)
        assert (np.sqrt((errors**2).mean(axis=0)) < 0.5 * data["y_test"].std(axis=0)).all()
        # The spread is in each target's own units too.
        z_scores = errors / np.sqrt(uqjax.metrics.mixture_moments(samples).variance)
        assert (abs(np.log(z_scores.std(axis=0))) < np.log(3)).all()
    first = jax.tree.leaves(samples)[0]
    assert (first.std(axis=0).mean() > 1e-3) == (method != "deterministic")
