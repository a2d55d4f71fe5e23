"""The figures of one face model, as functions of how often each test person is counted.

Pairs that share a person are not independent, so intervals come from resampling people.
"""

from collections.abc import Callable, Mapping

import numpy as np

Columns = Mapping[str, np.ndarray]
Figures = dict[str, np.ndarray]

REJECTED = np.linspace(0, 0.5, 11)
# The impostor pairs with the highest scores lie around the threshold, in whatever model.
_NEAR_THRESHOLD = 0.01
_RESAMPLES = 1000


def resampled(outcome: Columns) -> Figures:
    """Returns each figure for the test people as they are, and then for each resample of them.

    Every model gets the same resamples, so the difference between two models is paired.
    """
    num_people = max(outcome["left"].max(), outcome["right"].max()) + 1
    chances = np.full(num_people, 1 / num_people)
    draws = np.random.default_rng(0).multinomial(num_people, chances, _RESAMPLES)
    with np.errstate(invalid="ignore"):  # A resample of a few people may lack a kind of pair.
        rows = list(map(figures_of(outcome), [np.ones(num_people), *draws]))
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def figures_of(outcome: Columns) -> Callable[[np.ndarray], Figures]:
    """Returns a function from the count of each person to the figures."""
    left, right, genuine = outcome["left"], outcome["right"], outcome["genuine"]
    score, entropy, wrong = outcome["score"], outcome["entropy"], outcome["accepted"] != genuine
    is_near = ~genuine & (score >= np.quantile(score[~genuine], 1 - _NEAR_THRESHOLD))
    by_score, by_entropy, by_margin = map(
        _running_sums, (score, entropy, -abs(score - outcome["threshold"]))
    )
    factors, morph_rows = np.unique(outcome["morph_factor"], return_inverse=True)

    def figures(counts: np.ndarray) -> Figures:
        weights = counts[left] * np.where(genuine, 1, counts[right])
        same, other = (weights * kind / (weights @ kind) for kind in (genuine, ~genuine))
        # There are hundreds of impostor pairs to a genuine one, so each kind gets half the weight.
        balanced, frr, far = (same + other) / 2, by_score(same), 1 - by_score(other)
        found = {
            "eer": np.interp(0, frr - far, far),
            "far": other @ wrong,
            "frr": same @ wrong,
            "entropy_genuine": same @ entropy,
            "entropy_impostor": other @ entropy,
            "entropy_near": (other * is_near) @ entropy / (other @ is_near),
            "entropy_right": (balanced * ~wrong) @ entropy / (balanced @ ~wrong),
            "entropy_wrong": (balanced * wrong) @ entropy / (balanced @ wrong),
        }
        for name, sums in (("entropy", by_entropy), ("margin", by_margin)):
            errors = np.interp(1 - REJECTED, sums(balanced), sums(balanced * wrong))
            found[f"error_by_{name}"] = errors / (1 - REJECTED)
        of_attempt = counts[outcome["morph_impostor_person"]]
        for name in ("entropy", "accomplice_entropy", "accuracy", "success_rate"):
            total = np.bincount(morph_rows, of_attempt * outcome[f"morph_{name}"], len(factors))
            found[f"morph_{name}"] = total / np.bincount(morph_rows, of_attempt, len(factors))
        return found

    return figures


def _running_sums(keys: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function that adds up values in the order of `keys`, from 0 and a tie at a time."""
    ranks = np.unique(keys, return_inverse=True)[1] + 1
    return lambda values: np.bincount(ranks, values).cumsum()
