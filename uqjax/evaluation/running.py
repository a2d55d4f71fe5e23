"""The figures of the first few samples, for any number of counts in one pass over the samples.

Running sums make a curve cost little more than its last point, and in NumPy they compile nothing.
The definitions are those of `uqjax.metrics`, which the tests hold them against.
"""

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from uqjax.evaluation.blocks import blocks, shape_of
from uqjax.metrics import Gaussian
from uqjax.tasks import Task

NUM_BINS = 15
_EDGES = np.float32(np.arange(1, NUM_BINS) / NUM_BINS)
# Stands in for the log of 0, whose product with 0 is NaN.
_IMPOSSIBLE = -1e30
# NumPy is slow along an innermost axis that is shorter than this.
_SHORT_AXIS = 64

Arrays = dict[str, np.ndarray]


class Tally(NamedTuple):
    """What one pass over the samples finds.

    Attributes:
        means: For each count of samples, the mean of each figure over the examples.
        uncertainty: For each count, the task's total uncertainty of each example.
        by_example: At the last count, the figures `[N]`.
    """

    means: list[Arrays]
    uncertainty: np.ndarray
    by_example: Arrays


def tally(
    task: Task, samples: Any, targets: Any = None, counts: Sequence[int] = (), further: bool = False
) -> Tally:
    """Goes through the samples once. `counts` ascend to their number, which is the default.

    With `further`, the last count also has the figures of classes that only a full report needs.
    """
    num_samples, size, _ = shape_of(samples)
    counts, targets = counts or [num_samples], None if targets is None else np.asarray(targets)
    means: list[Arrays] = [{} for _ in counts]
    uncertainty = np.empty((len(counts), size), np.float32)
    by_example: Arrays = collections.defaultdict(lambda: np.empty(size, np.float32))
    for rows, block in blocks(samples):
        truth = None if targets is None else targets[rows]
        points = (
            _of_values(block, truth, counts)
            if task.classes is None
            else _of_classes(block, truth, counts, task.from_logits, further)
        )
        with np.errstate(divide="ignore", over="ignore"):
            for point, (figures, sums) in enumerate(points):
                sums |= {name: values.sum(dtype=float) for name, values in figures.items()}
                for name, total in sums.items():
                    means[point][name] = means[point].get(name, 0) + total
                uncertainty[point, rows] = figures[task.total_uncertainty]
        for name, values in figures.items():
            by_example[name][rows] = values
    means = [{name: total / size for name, total in sums.items()} for sums in means]
    return Tally(means, uncertainty, dict(by_example))


def mean_correlation(task: Task, samples: Any, squares: np.ndarray) -> float:
    """Returns the mean of `member_correlation` over pairs, given the tally's mean `squares`.

    All correlations add up to the square of the sum of the standardised samples, so no pair is
    ever formed. That takes a second pass, since each sample's scale must be known first.
    """
    count, size, _ = shape_of(samples)
    if not squares.all():
        return math.nan
    weights, total = (1 / np.sqrt(squares * size)).astype(np.float32), 0.0
    for _, block in blocks(samples):
        with np.errstate(over="ignore"):
            probs = _softmax(_laid_out(block))[0] if getattr(task, "from_logits", False) else block
        summed = (weights[:, None, None] * _centred(probs)).sum(axis=0, dtype=float)
        total += np.square(summed).sum()
    return float((total - count) / (count * (count - 1)))


def _of_classes(
    samples: np.ndarray, labels: Any, counts: Sequence[int], from_logits: bool, further: bool
) -> Iterator[tuple[Arrays, Arrays]]:
    """Yields, for each count, a block's figures `[n]` and any other sums over its rows."""
    probs = _laid_out(samples)
    rows = np.arange(probs.shape[1])
    if from_logits:
        probs, logs, top, log_total = _softmax(probs)
    else:
        logs = np.log(probs)
    if labels is not None:
        log_likelihood = np.logaddexp.accumulate(logs[:, rows, labels], axis=0, dtype=float)
    entropies = _entropy(probs, logs).cumsum(axis=0, dtype=float)
    # Rounding noise must not rank the examples on which all samples agree.
    differ = np.logical_or.accumulate((probs != probs[0]).any(axis=2), axis=0)

    total = np.zeros_like(probs[0], float)
    for start, count in itertools.pairwise([0, *counts]):
        total += probs[start:count].sum(axis=0, dtype=float)
        mean, last, sums = (total / count).astype(np.float32), count - 1, {}
        entropy, expected = _entropy(mean, np.log(mean)), entropies[last] / count
        information = np.where(differ[last], np.maximum(entropy - expected, 0), 0)
        figures = {"entropy": entropy, "mutual_information": information}
        predicted = mean.argmax(axis=1)
        if labels is not None:
            confidence, misses = mean[rows, predicted], mean.copy(order="K")
            misses[rows, labels] -= 1
            figures |= {
                "error": predicted != labels,
                "nll": math.log(count) - log_likelihood[last],
                "brier": np.square(misses).sum(axis=1),
                "confidence": confidence,
            }
            sums["gaps"] = _by_bin(
                confidence[:, None], (confidence - (predicted == labels))[:, None]
            )
        if count == len(probs) and further:
            if labels is not None:
                sums |= {"class_gaps": _by_bin(mean, misses)} | _diversity(probs, total / count)
                sums["expected_entropy"] = expected.sum()
            mean[rows, predicted] = 0
            figures["doubt"] = mean.sum(axis=1)  # Unlike 1 - confidence, it does not round to 0.
            if from_logits:
                figures["energy"] = -(top + log_total).mean(axis=0, dtype=float)
                figures["max_logit"] = -top.mean(axis=0, dtype=float)
        yield figures, sums


def _diversity(probs: np.ndarray, mean: np.ndarray) -> Arrays:
    """Returns the sums over a block's rows of what tells its samples apart."""
    count, size, width = probs.shape
    if count == 1:
        return {}
    votes = np.bincount((probs.argmax(axis=2) + width * np.arange(size)).ravel())
    return {
        "probability_variance": np.square(probs - np.float32(mean)).sum(dtype=float) / count,
        "disagreement": (votes * (count - votes)).sum() / (count * (count - 1)),
        "squares": np.square(_centred(probs)).sum(axis=2).sum(axis=1, dtype=float),
    }


def _of_values(
    samples: Gaussian, targets: Any, counts: Sequence[int]
) -> Iterator[tuple[Arrays, Arrays]]:
    """Yields a block's figures `[n]` for each count."""
    means, variances = (_laid_out(part).astype(float) for part in samples)
    moved = means - means[0]  # So that the variance of the means does not cancel.
    if targets is not None:
        targets = targets.reshape(means.shape[1:])
        densities = _log_density(means, variances, targets)
    sums, log_likelihood = np.zeros((3, *means.shape[1:])), -np.inf
    for start, count in itertools.pairwise([0, *counts]):
        new = slice(start, count)
        sums += [part.sum(axis=0) for part in (variances[new], moved[new], np.square(moved[new]))]
        aleatoric, shift, square = sums / count
        mean, epistemic = means[0] + shift, np.maximum(square - np.square(shift), 0)
        figures = {
            "variance": (aleatoric + epistemic).mean(axis=1),
            "aleatoric_variance": aleatoric.mean(axis=1),
            "epistemic_variance": epistemic.mean(axis=1),
        }
        if targets is not None:
            top = densities[new].max(axis=0)
            added = top + np.log(np.exp(densities[new] - top).sum(axis=0))
            log_likelihood = np.logaddexp(log_likelihood, added)
            figures |= {
                "mse": np.square(mean - targets).mean(axis=1),
                "nll": math.log(count) - log_likelihood,
                "gaussian_nll": -_log_density(mean, aleatoric + epistemic, targets),
            }
        yield figures, {}


def _laid_out(samples: Any) -> np.ndarray:
    """Returns float32 `[S, n, C]`, with the rows innermost in memory if the classes are few."""
    if samples.shape[2] >= _SHORT_AXIS:
        return np.ascontiguousarray(samples, np.float32)
    return np.ascontiguousarray(samples.swapaxes(1, 2), np.float32).swapaxes(1, 2)


def _softmax(logits: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns the probabilities, their logs, and each row's top logit and log of its odds' sum."""
    top = logits.max(axis=2, keepdims=True)
    probs = np.exp(logs := logits - top)
    total = probs.sum(axis=2, keepdims=True)
    probs /= total
    logs -= (log_total := np.log(total))
    return probs, logs, top[..., 0], log_total[..., 0]


def _entropy(probs: np.ndarray, logs: np.ndarray) -> np.ndarray:
    return -(probs * np.maximum(logs, _IMPOSSIBLE)).sum(axis=-1)


def _centred(probs: np.ndarray) -> np.ndarray:
    return probs - np.float32(1 / probs.shape[2])


def _by_bin(probs: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Sums `gaps` `[n, C]` by column and by the bin of `probs`, which is `(low, high]`."""
    bins = np.searchsorted(_EDGES, probs) + NUM_BINS * np.arange(width := probs.shape[1])
    return np.bincount(bins.ravel(), gaps.ravel(), NUM_BINS * width).reshape(width, NUM_BINS)


def _log_density(mean: np.ndarray, variance: np.ndarray, targets: np.ndarray) -> np.ndarray:
    terms = np.log(2 * math.pi * variance) + np.square(targets - mean) / variance
    return -terms.sum(axis=-1) / 2
