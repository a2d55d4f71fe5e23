"""Turns the rows of a table into what a network sees."""

import dataclasses
import functools
import warnings
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax.inputs.layout import Layout
from uqjax.inputs.lazy import Inputs
from uqjax.inputs.numbers import short_floats
from uqjax.inputs.scaling import Scaling

_LARGEST_SCALED_VALUE = 1e6
# Robustly scaled numbers approach this value, however far out they lie.
_SOFT_LIMIT = 3.0
_QUANTILES, _MOST_ROWS = 17, 100_000
_QUARTILES_IN_STDS = 1.35
_COARSE_RANKS = 64


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["numbers", "ranks", "categories"],
    meta_fields=["num_categories"],
)
@dataclasses.dataclass(frozen=True)
class Cells:
    """A batch of rows for a network that embeds them. A part that the table lacks is None.

    Attributes:
        numbers: Scaled by the median and the quartiles, and softly clipped, `[N, F]`.
        ranks: Each number's place from 0 to 1 in the training data, `[N, F, 2]`. It is the sum of
            two terms, so that bfloat16 keeps its digits.
        categories: Positions `[N, K]` among the `num_categories` of all columns together.
    """

    numbers: Array | None
    ranks: Array | None
    categories: Array | None
    num_categories: int


@dataclasses.dataclass(frozen=True)
class TableScaling(Scaling):
    """Fills the gaps of named columns, scales the numbers, and makes the categories one-hot.

    With `knots`, which has some quantiles of each number, it gives `Cells` instead.
    """

    knots: tuple[tuple[float, ...], ...] | None = None

    @classmethod
    def of(cls, inputs: np.ndarray, layout: Layout, divisor: float = 1.0) -> Self:
        scaling = super().of(inputs, layout, divisor)
        return dataclasses.replace(scaling, fill=scaling.mean) if layout.features else scaling

    def for_embeddings(self, inputs: np.ndarray) -> Self:
        """Returns the scaling that gives `Cells`, fitted to the training inputs."""
        some = inputs[:: -(-len(inputs) // _MOST_ROWS)].astype(np.float32)
        some = np.where(np.isnan(some), _floats(self.mean), some)
        low, middle, high = np.quantile(some, [0.25, 0.5, 0.75], axis=0)
        spread = np.where(high > low, high - low, _QUARTILES_IN_STDS * np.array(self.std))
        # Knots among the distinct values too, or a column that is mostly 0 would have hardly any.
        levels = np.linspace(0, 1, _QUANTILES)
        knots = [
            short_floats(np.unique(_floats([np.quantile(a, levels) for a in (x, np.unique(x))])))
            for x in some.T[: self.num_numbers]
        ]
        return dataclasses.replace(
            self, mean=short_floats(middle), std=short_floats(spread), knots=tuple(knots)
        )

    @functools.cached_property
    def category_counts(self) -> tuple[int, ...]:
        """For each column of categories, their number plus one for any that is unknown."""
        return tuple(len(part) + 1 for _, part in self.features or () if isinstance(part, tuple))

    @property
    def num_numbers(self) -> int:
        return self.shape[0] - len(self.category_counts)

    def split(self, x: Any, xp: Any = jnp) -> tuple[Any, Any]:
        """Returns the numbers with their gaps filled, and the positions of `Cells.categories`.

        `xp` is the module to compute with: `jax.numpy` or `numpy`.
        """
        x, count = x.astype(jnp.float32), self.num_numbers
        counts = np.array(self.category_counts, np.int32)
        if self.features:
            x = xp.where(xp.isnan(x), _floats(self.fill or self.mean), x)
        if not counts.size:
            return x, None
        codes = x[:, count:]
        codes = xp.where((codes >= 0) & (codes < counts - 1), codes + 1, 0).astype(jnp.int32)
        return x[:, :count] if count else None, codes + np.int32(counts.cumsum() - counts)

    def __call__(self, x: Array) -> Any:
        (numbers, categories), count = self.split(x), self.num_numbers
        scaled = None
        if numbers is not None:
            scaled = (numbers - _floats(self.mean[:count])) / _floats(self.std[:count])
            if set(self.std) != {1} or self.knots:
                # A feature that barely varied in training could overflow on ordinary values.
                scaled = scaled.clip(-_LARGEST_SCALED_VALUE, _LARGEST_SCALED_VALUE)
        if self.knots is None:
            return scaled if categories is None else self._with_one_hot(scaled, categories)
        total = sum(self.category_counts)
        if numbers is None or scaled is None:
            return Cells(None, None, categories, total)
        soft = scaled * jax.lax.rsqrt(1 + jnp.square(scaled / _SOFT_LIMIT))
        return Cells(soft, self._ranks(numbers), categories, total)

    def _with_one_hot(self, scaled: Array | None, categories: Array) -> Array:
        ends = np.cumsum(self.category_counts)
        parts = [
            (categories[:, i : i + 1] == np.arange(end - count + 1, end, dtype=np.int32))
            for i, (end, count) in enumerate(zip(ends, self.category_counts, strict=True))
        ]
        floats = [part.astype(jnp.float32) for part in parts]
        return jnp.concatenate(floats if scaled is None else [scaled, *floats], axis=1)

    def _ranks(self, numbers: Array) -> Array:
        """Interpolates between the knots, as a sum of ramps, which needs no search."""
        knots = self.knots or ()
        shape = (len(knots), max(*map(len, knots), 2) - 1)
        starts, widths, heights = np.zeros(shape), np.ones(shape), np.zeros(shape)
        for row, own in enumerate(knots):
            steps = len(own) - 1
            starts[row, :steps], widths[row, :steps] = own[:-1], np.diff(own).clip(1e-30)
            heights[row, :steps] = 1 / max(steps, 1)
        ramps = ((numbers[:, :, None] - _floats(starts)) / _floats(widths)).clip(0, 1)
        ranks = (ramps * _floats(heights)).sum(axis=2, keepdims=True)
        coarse = (ranks * _COARSE_RANKS).astype(jnp.int32).astype(jnp.float32) / _COARSE_RANKS
        return jnp.concatenate([coarse, ranks - coarse], axis=2)

    def accept(self, x: Inputs, name: str) -> Inputs:
        may_have_gaps = self.features and x.shape[1:] == self.shape
        return x if may_have_gaps else self.check(x, name)

    def warn_if_unlike(self, x: Inputs, name: str) -> None:
        if self.knots is None:
            super().warn_if_unlike(x, name)
        elif len(x) >= 30 and self.knots:
            ends = np.array([(own[0], own[-1]) for own in self.knots], np.float32).T
            numbers = x[:100, : self.num_numbers]
            if (share := ((numbers < ends[0]) | (numbers > ends[1])).mean()) > 0.5:
                warnings.warn(
                    f"{share:.0%} of the numbers of {name} lie outside the range of training. "
                    "Check that they are raw, and in the units of the training data.",
                    stacklevel=3,
                )


def _floats(values: Any) -> np.ndarray:
    return np.asarray(values, np.float32)
