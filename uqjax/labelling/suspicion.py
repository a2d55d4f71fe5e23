"""Estimates which labels are wrong, and how many, from predictions that have not learned them."""

import numpy as np
from scipy import optimize, special

# Beyond these log-odds, a probability is 0 or 1 for every purpose.
_FAR = 200.0


def count_wrong(log_probs: np.ndarray, labels: np.ndarray) -> int:
    """Estimates the number of wrong labels by confident learning (Northcutt et al., 2021).

    A row clearly shows a class if that is at least as probable there as it is, on average, in the
    rows with that label. The share of clear rows with another label is taken to hold for all.
    """
    probs, size = np.exp(log_probs), log_probs.shape[1]
    totals = np.bincount(labels, probs[np.arange(len(labels)), labels], size)
    counts = np.bincount(labels, minlength=size)
    usual = np.where(counts, totals / counts.clip(1), np.inf)
    is_clear = probs >= usual - 1e-6
    is_other = np.where(is_clear, probs, -1).argmax(axis=1) != labels
    return round(len(labels) * is_other[is_clear.any(axis=1)].mean())


def count_slips(log_probs: np.ndarray, labels: np.ndarray) -> int:
    """Estimates the number of labels that were swapped at random, whatever the input.

    It fits a temperature and that rate together. Unlike `count_wrong`, it counts no hard case.
    """
    given, others = log_probs[np.arange(len(labels)), labels], log_probs.shape[1] - 1

    def loss(values: np.ndarray) -> float:
        sharpness, rate = values
        right = np.exp(sharpness * given - special.logsumexp(sharpness * log_probs, axis=1))
        return -np.log((1 - rate) * right + rate * (1 - right) / others).mean()

    found = optimize.minimize(loss, [1.3, 0.05], bounds=[(0.1, 10), (1e-9, 0.5)])
    return round(len(labels) * found.x[1])


def scores(log_probs: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Returns the odds against each label as a probability, scaled so that all sum to `count`.

    `log_probs` need not be normalised.
    """
    is_given = np.arange(log_probs.shape[1]) == labels[:, None]
    against = special.logsumexp(np.where(is_given, -np.inf, log_probs), axis=1)
    odds = (against - log_probs[is_given]).astype(float).clip(-_FAR, _FAR)
    total = np.clip(count, 0.1, len(labels) - 0.1)  # No finite odds give 0 or 1.
    shift = optimize.brentq(lambda x: special.expit(odds + x).sum() - total, -2 * _FAR, 2 * _FAR)
    return special.expit(odds + shift)
