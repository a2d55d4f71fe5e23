"""95% intervals of a difference that has several sources of noise."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import special


class Variance(NamedTuple):
    """One source's estimated variance, and the degrees of freedom of that estimate."""

    value: float
    freedom: float


def of_mean(values: np.ndarray, groups: np.ndarray | None = None) -> Variance:
    """Returns the variance of the mean of independent values, or of those of independent groups."""
    errors = (values - values.mean(dtype=float)) / len(values)
    if groups is not None:
        errors = np.bincount(np.unique(groups, return_inverse=True)[1], errors)
    if (count := len(errors)) < 2:
        return Variance(math.nan, 1)
    return Variance(np.square(errors).sum() * count / (count - 1), count - 1)


def of_jackknife(replicates: np.ndarray) -> Variance:
    """Returns the variance of an estimate, given its value without each of K equal parts."""
    return Variance(replicates.var(dtype=float) * (len(replicates) - 1), len(replicates) - 1)


def interval(estimate: float, sources: Iterable[Variance]) -> list[float]:
    """Adds up independent sources, with the degrees of freedom of Welch and Satterthwaite."""
    values, freedoms = np.array(list(sources)).T
    reach = 0.0
    if total := values.sum():
        freedom = 1 / (np.square(values / total) / freedoms).sum()
        reach = special.stdtrit(freedom, 0.975) * math.sqrt(total)
    return [float(estimate - reach), float(estimate + reach)]


def paired_difference(ours: np.ndarray, theirs: np.ndarray) -> list[float]:
    """Returns the mean difference of two models' losses `[seeds, N]`, and its interval.

    A model with one seed is taken to vary over seeds as much as the other.
    """
    gaps = ours.mean(axis=0, dtype=float) - theirs.mean(axis=0, dtype=float)
    by_seed = [each.mean(axis=1, dtype=float) for each in (ours, theirs) if len(each) > 1]
    sources = [of_mean(means) for means in by_seed]
    if len(by_seed) == 1:
        sources = [sources[0]._replace(value=sources[0].value * (1 + len(by_seed[0])))]
    return [float(gaps.mean()), *interval(gaps.mean(), [of_mean(gaps), *sources])]
