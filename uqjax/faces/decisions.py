"""From sampled scores to a threshold, each pair's decision, and error rates."""

import logging
import math

import numpy as np

from uqjax import metrics
from uqjax.errors import InputError
from uqjax.evaluation.scoring import Results
from uqjax.faces.pairs import Pairs, labelled_pairs
from uqjax.faces.people import Faces
from uqjax.faces.scoring import PairEmbeddings

log = logging.getLogger(__name__)

# A rate that is counted from 30 events is within about 30% of the true one, 9 times in 10.
_LEAST_FALSE_ACCEPTS = 30


def check_threshold_pairs(faces: Faces, far: float) -> None:
    """Refuses people who have too few impostor pairs for `far`, before any image is embedded."""
    _threshold(faces, np.zeros(len(_impostor_pairs(faces).left)), far)


def set_threshold(
    faces: Faces, draws: PairEmbeddings, far: float, rows: np.ndarray | None = None
) -> Results:
    """Sets the threshold on the impostor pairs of `faces`, which are at `rows` of `draws`."""
    pairs, num_people = _impostor_pairs(faces), len(faces.people)
    if rows is not None:
        pairs = pairs._replace(left=rows[pairs.left], right=rows[pairs.right])
    # All pairs of the same two people score alike, so many images do not make up for few people.
    is_supported = (
        far * len(pairs.left) >= _LEAST_FALSE_ACCEPTS and far * math.comb(num_people, 2) >= 1
    )
    threshold = _threshold(faces, draws.scores(pairs), far)
    if not is_supported:
        log.warning(
            "The threshold rests on %s impostor pairs of %d people, so the false accept rate on "
            "others may be far from %g. Use at least %s pairs and %d people, or a higher far.",
            f"{len(pairs.left):,}",
            num_people,
            far,
            f"{math.ceil(_LEAST_FALSE_ACCEPTS / far):,}",
            math.ceil((1 + math.sqrt(1 + 8 / far)) / 2),
        )
    return {
        "threshold": threshold,
        "target_far": far,
        "threshold_people": faces.people,
        "threshold_is_supported": is_supported,
    }


def _impostor_pairs(faces: Faces) -> Pairs:
    pairs = labelled_pairs(faces.labels)
    return pairs.take(~pairs.genuine)


def _threshold(faces: Faces, scores: np.ndarray, far: float) -> float:
    try:
        return float(metrics.threshold_at_far(scores, far=far))
    except ValueError as error:
        raise InputError(f"{len(faces.people)} people set the threshold. {error}") from error


def decide(draws: PairEmbeddings, pairs: Pairs, threshold: float) -> dict[str, np.ndarray]:
    """Returns each pair's decision, its score, and how far its sampled scores agree."""
    scores, fractions = draws.scores(pairs), draws.fractions(pairs, threshold)
    return {
        "accepted": scores >= np.float32(threshold),
        "score": scores,
        "accepted_fraction": fractions,
        "entropy": np.asarray(metrics.binary_entropy(fractions)),
    }


def rates(columns: dict[str, np.ndarray], genuine: np.ndarray) -> Results:
    """Returns the error rates of these decisions, and how well their entropy finds the errors."""
    wrong, entropy = columns["accepted"] != genuine, columns["entropy"]
    both_occur = wrong.any() and not wrong.all()
    return {
        "num_genuine": int(genuine.sum()),
        "num_impostor": int((~genuine).sum()),
        "far": float(wrong[~genuine].mean()),
        "frr": float(wrong[genuine].mean()),
        "entropy": float(entropy.mean()),
        "entropy_right": float(entropy[~wrong].mean()) if not wrong.all() else None,
        "entropy_wrong": float(entropy[wrong].mean()) if wrong.any() else None,
        "entropy_auroc": float(metrics.auroc(entropy, wrong)) if both_occur else None,
    }


def examples(
    draws: PairEmbeddings, pairs: Pairs, columns: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Returns the sampled scores of a typical accepted genuine pair, and of a rejected one."""
    examples = {}
    for name, accepted in (("rightly accepted", True), ("wrongly rejected", False)):
        rows = np.flatnonzero(pairs.genuine & (columns["accepted"] == accepted))
        if len(rows):
            by_entropy = np.lexsort((columns["score"][rows], columns["entropy"][rows]))
            row = rows[by_entropy[len(rows) // 2]]
            examples[name] = draws.all_scores(pairs.left[[row]], pairs.right[[row]])
    return examples
