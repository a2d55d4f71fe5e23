"""Chooses the rows to hold out, for testing, for validation and in folds."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from uqjax.data.labels import is_text
from uqjax.data.stored import fixed_shuffle
from uqjax.errors import InputError


class Ties(NamedTuple):
    """The groups and times of some rows, which a split must respect.

    Attributes:
        groups: A hash of each row's group, such as its patient.
        times: A number for each row that grows with its time.
    """

    groups: np.ndarray | None = None
    times: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Ties":
        return Ties(*(None if each is None else each[rows] for each in self))

    def order(self, count: int) -> np.ndarray:
        """Returns the rows by time, then by group, and otherwise in a fixed shuffle."""
        order = fixed_shuffle(count)
        keys = [each[order] for each in self if each is not None]
        return order[np.lexsort(keys)] if keys else order


def divided(targets: np.ndarray, share: float, ties: Ties) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows to keep and about `share` of them to hold out, each in `ties.order`.

    With times these are the latest. Otherwise they are spread evenly over the sorted targets, so
    that each class gives its share. No group is on both sides.
    """
    order = ties.order(len(targets))
    groups, times = ties.take(order)
    if times is not None:
        is_held = times >= _cutoff_time(times, share)
        is_kept = ~is_held if groups is None else ~np.isin(groups, groups[is_held])
        if not is_kept.any():
            raise InputError(
                "Holding out the latest rows leaves none to train on, because all rows have the "
                "same time, or a group that also has late rows. Leave out time or group."
            )
        if lost := len(order) - is_kept.sum() - is_held.sum():
            warnings.warn(
                f"Leaving out {lost:,} of {len(order):,} rows, because their groups also have "
                "later rows, which are held out. To keep them, give only one of time and group.",
                stacklevel=2,
            )
        return order[is_kept], order[is_held]
    if groups is None:
        is_held = _systematic_sample(targets[order], share)
    else:
        _, firsts, unit = np.unique(groups, return_index=True, return_inverse=True)
        least = 1 / len(firsts) if share and len(firsts) > 1 else 0
        is_held = _systematic_sample(targets[order][firsts], max(share, least))[unit]
    return order[~is_held], order[is_held]


def as_strata(targets: np.ndarray) -> np.ndarray:
    """Returns the strata of a stratified split: the class labels, or else one for all rows."""
    are_labels = targets.ndim == 1 and targets.dtype.kind != "f"
    return targets if are_labels else np.zeros(len(targets), int)


def folds_of(
    targets: np.ndarray, count: int, ties: Ties
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the rows that each fold may train on, and those that it holds out.

    With times, the folds hold out the later half, and each trains only on earlier rows.
    """
    order = ties.order(len(targets))
    groups, times = ties.take(order)
    if times is not None:
        starts = [_cutoff_time(times, (count - fold) / count / 2) for fold in range(count)]
        fold_of = np.searchsorted(starts, times, side="right") - 1
    else:
        units = np.arange(len(order)) if groups is None else groups
        _, firsts, unit = np.unique(units, return_index=True, return_inverse=True)
        by_class = np.argsort(as_strata(targets)[order][firsts], kind="stable")
        fold_of = (np.argsort(by_class) % count)[unit]
    for fold in range(count):
        is_held = fold_of == fold
        is_kept = ~is_held if times is None else fold_of < fold
        if groups is not None:
            is_kept &= ~np.isin(groups, groups[is_held])
        if is_held.any():
            yield order[is_kept], order[is_held]


def _cutoff_time(times: np.ndarray, share: float) -> float:
    """Returns the time at which the latest `share` of sorted `times` begins, roughly.

    It is never the earliest time, unless there is no other.
    """
    distinct, before = np.unique(times, return_index=True)
    if not share or len(distinct) == 1:
        return distinct[0] if share else np.inf
    return distinct[1:][abs(before[1:] - (1 - share) * len(times)).argmin()]


def _systematic_sample(targets: np.ndarray, share: float) -> np.ndarray:
    """Marks `share` of the rows, evenly spaced in the order of the target."""
    keys = targets.reshape(len(targets), -1).T
    order = np.lexsort(keys)
    chosen = np.diff(np.floor(np.arange(len(order) + 1) * share + 1e-9)) > 0
    # A class's only example must stay.
    if is_text(targets) or targets.dtype.kind in "iub":
        ordered = keys.T[order]
        first = np.r_[True, (ordered[1:] != ordered[:-1]).any(axis=1)]
        alone = first & np.r_[first[1:], True]
        chosen &= ~alone | (alone.mean() > 0.5)
    return chosen[np.argsort(order)]
