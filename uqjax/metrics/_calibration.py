"""How well confidence matches accuracy, bin by bin.

In every function `probs` is `[N, C]`, and `labels`, `where` and `weights` are `[N]`.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from uqjax.metrics._bins import Binning, bin_of, sum_by_bin
from uqjax.metrics._checks import checked
from uqjax.metrics._distribution import read_ranked
from uqjax.metrics._error_bars import Estimate, binomial_interval, central_range
from uqjax.metrics._inputs import count_rows, read_share, read_weights
from uqjax.metrics._labelled import Predictions, read_predictions


class ReliabilityCurve(NamedTuple):
    """Each bin's figures, NaN where it is empty. `low` and `high` bound its accuracy."""

    num_examples: Array
    confidence: Array
    accuracy: Array
    low: Array
    high: Array


class TopLabel(NamedTuple):
    """Each example's confidence, whether it was right, and its weight. They decide the ECE."""

    confidence: Array
    correct: Array
    weights: Array

    @classmethod
    def of(cls, rows: Predictions) -> Self:
        return cls(rows.confidence, rows.correct, rows.weights)

    def expected_error(self, num_bins: int, binning: Binning) -> Array:
        bins = bin_of(self.confidence, self.weights, num_bins, binning)
        gap = _total_gap(self.correct - self.confidence, bins, self.weights, num_bins)
        return gap / count_rows(self.weights)

    def maximum_error(self, num_bins: int, binning: Binning) -> Array:
        curve = self.reliability(num_bins, binning)
        gaps = jnp.abs(curve.accuracy - curve.confidence)
        return jnp.where(curve.num_examples > 0, gaps, 0).max()

    def reliability(
        self, num_bins: int, binning: Binning, level: ArrayLike = 0.95
    ) -> ReliabilityCurve:
        count_rows(self.weights)
        bins = bin_of(self.confidence, self.weights, num_bins, binning)
        count, correct = (
            sum_by_bin(values.astype(int), bins, self.weights, num_bins)
            for values in (self.weights.astype(bool), self.correct)
        )
        trials = jnp.where(count > 0, count, 1)
        confidence = sum_by_bin(self.confidence, bins, self.weights, num_bins) / trials
        accuracy = binomial_interval(jnp.minimum(correct, trials), trials, level=level)
        return ReliabilityCurve(
            count, *(jnp.where(count > 0, x, jnp.nan) for x in (confidence, *accuracy))
        )


@checked
def expected_calibration_error(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 15,
    binning: Binning = "width",
    from_logits: bool = False,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    multilabel: bool = False,
) -> Array:
    """The top-label calibration error, `sum_b (n_b / N) |accuracy_b - confidence_b|`.

    `probs` is `[N, C]`; `labels`, `where` and `weights` are `[N]`. Bins are `(low, high]`, with 0
    in the first. `binning` makes them equal in `"width"` or in `"mass"`. Equal confidences always
    share a bin.

    >>> probs = [[0.96, 0.04], [1.0, 0.0]]
    >>> round(float(expected_calibration_error(probs, [0, 1], num_bins=10)), 4)
    0.48
    """
    rows = read_predictions(probs, labels, from_logits, where, weights, multilabel)
    return TopLabel.of(rows).expected_error(num_bins, binning)


@checked
def classwise_calibration_error(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 15,
    binning: Binning = "width",
    from_logits: bool = False,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """`mean_c sum_b (n_bc / N) |frequency_bc - probability_bc|`, binning each class's column.

    Shapes and bins are those of `expected_calibration_error`.

    >>> round(float(classwise_calibration_error([[0.5, 0.3, 0.2]], [0])), 4)
    0.3333
    """
    rows = read_predictions(probs, labels, from_logits, where, weights)

    def of_class(label: Array) -> Array:
        column = rows.probs[..., label]
        bins = bin_of(column, rows.weights, num_bins, binning)
        return _total_gap((rows.labels == label) - column, bins, rows.weights, num_bins)

    return lax.map(of_class, jnp.arange(rows.probs.shape[-1])).mean() / count_rows(rows.weights)


@checked
def maximum_calibration_error(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 15,
    binning: Binning = "width",
    from_logits: bool = False,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    multilabel: bool = False,
) -> Array:
    """`max_b |accuracy_b - confidence_b|` over the bins that hold an example, however few.

    Shapes and bins are those of `expected_calibration_error`.

    >>> float(maximum_calibration_error([[0.75, 0.25], [1.0, 0.0]], [1, 0]))
    0.75
    """
    rows = read_predictions(probs, labels, from_logits, where, weights, multilabel)
    return TopLabel.of(rows).maximum_error(num_bins, binning)


@checked
def reliability_curve(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 15,
    binning: Binning = "width",
    level: ArrayLike = 0.95,
    from_logits: bool = False,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    multilabel: bool = False,
) -> ReliabilityCurve:
    """Each bin's mean confidence and accuracy, with `binomial_interval` at `level`: `[num_bins]`.

    Shapes and bins are those of `expected_calibration_error`. A weight counts as so many examples.

    >>> reliability_curve([[0.75, 0.25], [0.75, 0.25]], [0, 1], num_bins=2).accuracy.tolist()
    [nan, 0.5]
    """
    rows = read_predictions(probs, labels, from_logits, where, weights, multilabel)
    return TopLabel.of(rows).reliability(num_bins, binning, level)


@checked
def ece_if_calibrated(
    probs: ArrayLike,
    *,
    key: Array,
    num_bins: int = 15,
    binning: Binning = "width",
    num_draws: int = 200,
    level: ArrayLike = 0.95,
    from_logits: bool = False,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Estimate:
    """The ECE that these predictions `[N, C]` would show if they were perfectly calibrated.

    ECE is above 0 on any finite sample. This draws `correct_i ~ Bernoulli(confidence_i)`
    `num_draws` times, and gives the mean ECE and its central range. An ECE inside that range is
    no evidence of miscalibration. A row is one draw, whatever its weight.

    >>> float(ece_if_calibrated([[0.5, 0.5]], key=jax.random.key(0)).value)
    0.5
    """
    counted = read_weights(where, weights, jnp.shape(probs)[:-1])
    confidence = read_ranked(probs, from_logits, counted.astype(bool)).confidence
    errors = errors_if_calibrated(confidence, counted, key, num_bins, binning, num_draws)
    return Estimate(errors.mean(), *central_range(errors, read_share(level, "level")))


def errors_if_calibrated(
    confidence: Array, weights: Array, key: Array, num_bins: int, binning: Binning, num_draws: int
) -> Array:
    """Returns the ECE of each draw of `ece_if_calibrated`."""
    bins = bin_of(confidence, weights, num_bins, binning)

    def draw(key: Array) -> Array:
        gaps = jax.random.bernoulli(key, confidence) - confidence
        return _total_gap(gaps, bins, weights, num_bins)

    return lax.map(draw, jax.random.split(key, num_draws)) / count_rows(weights)


def _total_gap(gaps: Array, bins: Array, weights: Array, num_bins: int) -> Array:
    return jnp.abs(sum_by_bin(gaps, bins, weights, num_bins)).sum()
