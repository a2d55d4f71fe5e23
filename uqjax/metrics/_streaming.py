"""Running totals of the additive metrics, as pytrees of a fixed size."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from uqjax.metrics._bins import bin_of, sum_by_bin
from uqjax.metrics._checks import AxisName, checked, require
from uqjax.metrics._crps import crps_of
from uqjax.metrics._gaussian import Gaussian, read_gaussian, read_targets, with_targets
from uqjax.metrics._inputs import weighted
from uqjax.metrics._labelled import read_predictions
from uqjax.metrics._regression import log_mixture_density


@dataclasses.dataclass(frozen=True)
class _Totals:
    """Sums, the first of them the count. Each is kept as `high + low`, two float32 numbers.

    `low` holds what rounding took from `high`, so counts are exact up to 2^48 without float64.
    """

    high: Array
    low: Array

    @property
    def num_examples(self) -> int:
        """The exact count, on the host. With weights it is their sum, rounded."""
        return round(np.float64(self.high[0]) + np.float64(self.low[0]))

    def merge(self, other: Self) -> Self:
        """The totals of both sets of examples."""
        if type(other) is not type(self) or other.high.shape != self.high.shape:
            raise ValueError("Only totals of the same kind and number of bins can be merged.")
        high, error = _two_sum(self.high, other.high)
        return type(self)(*_two_sum(high, error + self.low + other.low))

    def merge_leading_axis(self) -> Self:
        """Merges stacked totals, as from `vmap` or `process_allgather`."""
        empty = jax.tree.map(lambda leaf: jnp.zeros_like(leaf[0]), self)
        return lax.scan(lambda total, each: (total.merge(each), None), empty, self)[0]

    def merge_across(self, axis_name: AxisName) -> Self:
        """Merges the totals of the devices along a mesh axis of `shard_map`, or along several.

        Each of them gets the same result, so it can leave `shard_map` with `out_specs=P()`.
        """

        def gathered(own: Array) -> Array:
            # A plain psum would round, and JAX takes what all_gather gives to differ by device.
            is_own = jnp.arange(lax.axis_size(axis_name)) == lax.axis_index(axis_name)
            return lax.psum(jnp.where(is_own[:, None], own[None], 0), axis_name)

        return jax.tree.map(gathered, self).merge_leading_axis()

    @classmethod
    def _zeros(cls, size: int, axis_name: AxisName | None) -> Self:
        zeros = jnp.zeros((2, size), jnp.float32)
        return cls(*(zeros if axis_name is None else lax.pcast(zeros, axis_name, to="varying")))

    def _add(self, sums: Array) -> Self:
        sums = sums.astype(jnp.float32)
        return self.merge(type(self)(sums, jnp.zeros_like(sums)))

    def _means(self) -> Array:
        sums = self.high + self.low
        require(~jnp.isnan(sums), "Some batch was invalid. Update outside jit to see why.")
        require(sums[0] > 0, "There is no example to score: nothing has been added.")
        return sums[1:] / sums[0]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ClassificationTotals(_Totals):
    """Error, NLL, Brier score, mean entropy and equal-width ECE over any number of batches.

    >>> totals = ClassificationTotals.empty()
    >>> totals = totals.update([[0.9, 0.1]] * 3, [0, 0, 0]).update([[0.9, 0.1]], [1])
    >>> totals.num_examples, float(totals.compute()["error"])
    (4, 0.25)
    """

    @classmethod
    def empty(cls, *, num_bins: int = 15, axis_name: AxisName | None = None) -> Self:
        """The totals of no examples, to start from. `num_bins` is that of the ECE.

        For the carry of a `scan` inside `shard_map`, give the `axis_name` of the examples.
        """
        return cls._zeros(5 + num_bins, axis_name)

    @checked
    def update(
        self,
        probs: ArrayLike,
        labels: ArrayLike,
        *,
        from_logits: bool = False,
        where: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        multilabel: bool = False,
    ) -> Self:
        """New totals, with a batch `[N, C]` of up to 2^24 rows added. It may be all masked."""
        rows = read_predictions(probs, labels, from_logits, where, weights, multilabel)
        entropy, num_bins = rows.ranked.entropy, len(self.high) - 5
        columns = (1.0, 1 - rows.correct, rows.log_loss, rows.squared_error, entropy)
        sums = jnp.stack([weighted(column, rows.weights).sum() for column in columns])
        bins = bin_of(rows.confidence, rows.weights, num_bins, "width")
        gaps = sum_by_bin(rows.correct - rows.confidence, bins, rows.weights, num_bins)
        return self._add(jnp.concatenate([sums, gaps]))

    @checked
    def compute(self) -> dict[str, Array]:
        """The dict of `error`, `nll`, `brier`, `entropy` and `ece`."""
        means = self._means()
        named = dict(zip(("error", "nll", "brier", "entropy"), means[:4], strict=True))
        return named | {"ece": jnp.abs(means[4:]).sum()}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RegressionTotals(_Totals):
    """RMSE, mixture NLL and CRPS over any number of batches.

    >>> totals = RegressionTotals.empty().update(Gaussian([[1.0]], [[1.0]]), [0.0])
    >>> float(totals.update(Gaussian([[7.0]], [[1.0]]), [0.0]).compute()["rmse"])
    5.0
    """

    @classmethod
    def empty(cls, *, axis_name: AxisName | None = None) -> Self:
        """The totals of no examples, to start from. `axis_name` is as in `ClassificationTotals`."""
        return cls._zeros(4, axis_name)

    @checked
    def update(
        self,
        samples: Gaussian,
        targets: ArrayLike,
        *,
        where: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Self:
        """New totals, with samples `[S, N, D]` of up to 2^24 examples added. All may be masked."""
        samples, weights = read_gaussian(samples, where, weights, example_axis=1)
        targets = read_targets(targets, weights)
        squares = jnp.square(samples.mean.mean(axis=0) - targets)
        columns = (
            1.0,
            with_targets(squares).mean(axis=-1),
            -log_mixture_density(samples, targets),
            with_targets(crps_of(samples, targets)).mean(axis=-1),
        )
        by_example = with_targets(weights)[..., 0]
        return self._add(jnp.stack([weighted(column, by_example).sum() for column in columns]))

    @checked
    def compute(self) -> dict[str, Array]:
        """The dict of `rmse`, `nll` and `crps`."""
        squares, nll, crps = self._means()
        return {"rmse": jnp.sqrt(squares), "nll": nll, "crps": crps}


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Knuth's error-free sum: the rounded `a + b`, and what the rounding lost."""
    # The barrier keeps XLA from simplifying (a + b) - a when one of them is a constant.
    total = lax.optimization_barrier(a + b)
    from_b = lax.optimization_barrier(total - a)
    error = (a - (total - from_b)) + (b - from_b)
    return total, jnp.where(jnp.isfinite(total), error, 0)
