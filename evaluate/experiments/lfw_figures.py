"""The figures of one face model, as functions of how often each test person is counted.

Pairs that share a person are not independent, so intervals come from resampling the test people.
The trained model and its threshold stay fixed.
"""

from collections.abc import Callable, Mapping

import numpy as np

Columns = Mapping[str, np.ndarray]
Figures = dict[str, np.ndarray]

OF_MORPHS = ("entropy", "accomplice_entropy", "accuracy", "accomplice_accepted", "success_rate")
_RESAMPLES = 1000


def near_share(far: float) -> float:
    """Returns the share of impostor pairs, from the highest score down, around the threshold.

    Unlike a distance in score, a share means the same in every model.
    """
    return min(10 * far, 0.5)


def rejected_shares(far: float) -> dict[str, np.ndarray]:
    """Returns the shares to reject of genuine pairs for `frr`, and of impostor pairs for `far`."""
    return {"frr": np.linspace(0, 0.5, 11), "far": np.linspace(0, near_share(far), 11)}


def resampled(outcome: Columns, far: float) -> Figures:
    """Returns each figure for the test people as they are, and then for each resample of them.

    Every model gets the same resamples, so the difference between two models is paired.
    """
    num_people = max(outcome["left"].max(), outcome["right"].max()) + 1
    chances = np.full(num_people, 1 / num_people)
    draws = np.random.default_rng(0).multinomial(num_people, chances, _RESAMPLES)
    with np.errstate(invalid="ignore"):  # A resample of a few people may lack a kind of pair.
        rows = list(map(figures_of(outcome, far), [np.ones(num_people), *draws]))
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def figures_of(outcome: Columns, far: float) -> Callable[[np.ndarray], Figures]:
    """Returns a function from the count of each person to the figures."""
    left, right, genuine = outcome["left"], outcome["right"], outcome["genuine"]
    score, entropy, wrong = outcome["score"], outcome["entropy"], outcome["accepted"] != genuine
    is_near = ~genuine & (score >= np.quantile(score[~genuine], 1 - near_share(far)))
    by_score, by_entropy, by_margin = map(
        _running_sums, (score, entropy, -abs(score - outcome["threshold"]))
    )
    factors, morph_rows = np.unique(outcome["morph_factor"], return_inverse=True)

    def mean_entropy(weights: np.ndarray) -> np.ndarray:
        return weights @ entropy / weights.sum()

    def figures(counts: np.ndarray) -> Figures:
        weights = counts[left] * np.where(genuine, 1, counts[right])
        same, other = (weights * kind / (weights @ kind) for kind in (genuine, ~genuine))
        rejects, accepts = by_score(same), 1 - by_score(other)
        found = {
            "eer": np.interp(0, rejects - accepts, accepts),
            "entropy_near": mean_entropy(other * is_near),
        }
        # Most errors are genuine pairs, so over both kinds any score that tells the kinds apart
        # would seem to find errors. Each kind is therefore judged on its own.
        for kind, rate, shares in (("genuine", "frr", same), ("impostor", "far", other)):
            found |= {rate: shares @ wrong, f"entropy_{kind}": mean_entropy(shares)}
            found[f"entropy_{kind}_right"] = mean_entropy(shares * ~wrong)
            found[f"entropy_{kind}_wrong"] = mean_entropy(shares * wrong)
            kept = 1 - rejected_shares(far)[rate]
            for name, sums in (("entropy", by_entropy), ("margin", by_margin)):
                errors = np.interp(kept, sums(shares), sums(shares * wrong))
                found[f"{rate}_by_{name}"] = errors / kept
        of_attempt = counts[outcome["morph_impostor_person"]]
        for name in OF_MORPHS:
            total = np.bincount(morph_rows, of_attempt * outcome[f"morph_{name}"], len(factors))
            found[f"morph_{name}"] = total / np.bincount(morph_rows, of_attempt, len(factors))
        return found

    return figures


def _running_sums(keys: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function that adds up values in the order of `keys`, from 0 and a tie at a time."""
    ranks = np.unique(keys, return_inverse=True)[1] + 1
    return lambda values: np.bincount(ranks, values).cumsum()
