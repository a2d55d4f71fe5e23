"""What is drawn, on inputs small enough to work out by hand."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from uqjax import Gaussian, plots

PROBS, LABELS = {"_$a^$": [[0.9, 0.1], [0.9, 0.1], [0.6, 0.4]]}, [0, 1, 0]


@pytest.fixture
def ax():
    return Figure().add_subplot()


def results(nll, head_flops):
    cost = {"trunk_flops": 3e6, "head_flops": head_flops, "prediction_flops": 3e6 + 2 * head_flops}
    curve = [{"num_samples": 1, "nll": 2 * nll}, {"num_samples": 2, "nll": nll}]
    return {"error": 0.1, "nll": nll, "brier": 0.2, "ece": 0.0, "cost": cost, "curve": curve}


def test_reliability_diagram_and_names_as_text(ax):
    assert plots.reliability_diagram(PROBS, LABELS, ax=ax) is ax
    assert_allclose(ax.lines[0].get_xydata(), [[0.6, 1], [0.9, 0.5]])
    assert ax.get_legend().get_texts()[0].get_text() == "_$a^$ (ECE 0.400)"
    ax.figure.draw_without_rendering()


@pytest.mark.parametrize(
    ("draw", "points"),
    [
        (lambda ax: plots.risk_coverage(PROBS, LABELS, ax=ax), [[2 / 3, 0.5]] * 2 + [[1, 1 / 3]]),
        (lambda ax: plots.roc({"a": ([1, 3], [2])}, ax=ax), [[0, 0], [0.5, 0], [0.5, 1], [1, 1]]),
        (lambda ax: plots.entropy_cdf({"a": [2, 1]}, ax=ax), [[1, 0], [1, 0.5], [2, 1]]),
        (
            lambda ax: plots.metric_curve({"a": results(1, 1e6)}, against="flops", ax=ax),
            [[4, 2], [5, 1]],
        ),
        (
            lambda ax: plots.metric_curve({"a": results(1, 1e6)}, against="speedup", ax=ax),
            [[1, 2], [1.6, 1]],
        ),
        (
            lambda ax: plots.regression_bands(
                [2, 1], Gaussian([[0, 4], [2, 6]], np.ones((2, 2))), ax=ax
            ),
            [[1, 5], [2, 1]],
        ),
    ],
)
def test_first_line(ax, draw, points):
    assert_allclose(draw(ax).lines[0].get_xydata(), points, rtol=1e-6)


def test_radar_is_relative_to_the_best(ax):
    plots.radar({"a": results(1, 1e6), "b": results(2, 3.5e6)}, ax=ax)
    assert_allclose(np.hypot(*ax.lines[-1].get_data()), [1, 0.5, 1, 1, 0.5, 1])


def test_trunk_against_ensemble(ax):
    plots.trunk_against_ensemble({"a": [results(1, 1), results(2, 1)]}, ax=ax)
    assert_allclose(ax.collections[0].get_offsets(), [[2, 1], [4, 2]])


def test_most_uncertain_come_first(ax):
    plots.most_uncertain(np.zeros((3, 2, 2)), [0.1, 0.9, 0.5], captions="abc", count=2, ax=ax)
    assert [text.get_text() for text in ax.texts] == ["b", "c"]


def test_image_row_keeps_shapes_and_brightness(ax):
    plots.image_row({"a": np.full((4, 2, 1), 51, np.uint8), "$b": np.full((3, 3, 3), 0.2)}, ax=ax)
    assert_allclose([image.get_array().mean() for image in ax.images], 0.2)
    assert_allclose([image.get_extent()[:2] for image in ax.images], [[0, 0.5], [0.55, 1.55]])
    assert [text.get_text() for text in ax.texts] == ["a", "$b"]


def test_attack_curves_colour_models_and_style_curves(ax):
    curves = {"a": {"accuracy": [0, 1], "entropy": [1, 0]}, "b": {"entropy": [0.5, 0.2]}}
    accuracy, entropy, other = plots.attack_curves([0.9, 0.1], curves, ax=ax).lines
    assert_allclose(other.get_xydata(), [[0.1, 0.2], [0.9, 0.5]])
    assert accuracy.get_color() == entropy.get_color() != other.get_color()
    assert accuracy.get_linestyle() != entropy.get_linestyle() == other.get_linestyle()


def test_score_distributions_give_the_entropy(ax):
    plots.score_distributions({"a": [[0.1, 0.2], [0.3, 0.5]]}, 0.5, ax=ax)
    assert ax.get_legend().get_texts()[0].get_text() == "a (25% accepted, 0.81 bits)"
    assert ax.patches[0].get_data().values.sum() == 1
