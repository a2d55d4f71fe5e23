"""From sampled scores to a threshold, each pair's decision, and error rates."""

import numpy as np

from uqjax import metrics
from uqjax.errors import InputError
from uqjax.evaluation.scoring import Results
from uqjax.faces.pairs import Pairs, labelled_pairs
from uqjax.faces.people import Faces
from uqjax.faces.scoring import PairEmbeddings


def set_threshold(
    faces: Faces, draws: PairEmbeddings | None, far: float, rows: np.ndarray | None = None
) -> Results:
    """`faces` are at `rows` of `draws`. Without `draws`, it only checks the count of pairs."""
    pairs = labelled_pairs(faces.labels)
    impostors = Pairs._make(a[~pairs.genuine] for a in pairs)
    if rows is not None:
        impostors = impostors._replace(left=rows[impostors.left], right=rows[impostors.right])
    scores = np.zeros(len(impostors.left)) if draws is None else draws.scores(impostors)
    try:
        threshold = float(metrics.threshold_at_far(scores, far=far))
    except ValueError as error:
        raise InputError(f"{len(faces.people)} people set the threshold. {error}") from error
    return {"threshold": threshold, "target_far": far, "threshold_people": faces.people}


def decide(draws: PairEmbeddings, pairs: Pairs, threshold: float) -> dict[str, np.ndarray]:
    scores, fractions = draws.scores(pairs), draws.fractions(pairs, threshold)
    return {
        "accepted": scores >= np.float32(threshold),
        "score": scores,
        "accepted_fraction": fractions,
        "entropy": np.asarray(metrics.binary_entropy(fractions)),
    }


def rates(columns: dict[str, np.ndarray], genuine: np.ndarray) -> Results:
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
    """The sampled scores of the genuine pairs of median entropy, among right and wrong ones."""
    examples = {}
    for name, accepted in (("rightly accepted", True), ("wrongly rejected", False)):
        rows = np.flatnonzero(pairs.genuine & (columns["accepted"] == accepted))
        if len(rows):
            row = rows[
                np.lexsort((columns["score"][rows], columns["entropy"][rows]))[len(rows) // 2]
            ]
            examples[name] = draws.all_scores(pairs.left[[row]], pairs.right[[row]])
    return examples
