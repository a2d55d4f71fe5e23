"""The results of a verification as text."""

from uqjax.evaluation.scoring import Results
from uqjax.storage.formatting import table

_ROWS = {
    "eer": ("equal error rate, over all unseen people", ".2%"),
    "far": ("false accept rate", ".2%"),
    "frr": ("false reject rate", ".2%"),
    "entropy_right": ("entropy of right decisions, in bits", ".3f"),
    "entropy_wrong": ("entropy of wrong decisions, in bits", ".3f"),
    "entropy_auroc": ("AUROC of entropy for wrong decisions", ".3f"),
}
_ATTACK_COLUMNS = {
    "factor": "g",
    "accuracy": ".1%",
    "accomplice_accepted": ".1%",
    "success_rate": ".1%",
    "entropy": ".3f",
    "impostor_score": ".3f",
}


def verification_as_text(results: Results) -> str:
    return _of_people(results) if "test_people" in results else _of_two_images(results)


def _of_two_images(results: Results) -> str:
    return table(
        [
            ["decision", "same person" if results["accepted"] else "different people"],
            ["median score", f"{results['score']:.4f}"],
            ["threshold", f"{results['threshold']:.4f}"],
            ["accepted fraction", f"{results['accepted_fraction']:.1%}"],
            ["entropy, in bits", f"{results['entropy']:.3f}"],
        ]
    )


def _of_people(results: Results) -> str:
    threshold = f"threshold {results['threshold']!r}"
    if people := results.get("threshold_people"):
        threshold += f", for a false accept rate of {100 * results['target_far']:g}% on "
        threshold += f"{len(people):,} other people"
        if not results["threshold_is_supported"]:
            threshold += ", who are too few for that rate"
    parts = [
        f"\n{len(results['test_people']):,} test people: {results['num_genuine']:,} genuine and "
        f"{results['num_impostor']:,} impostor pairs\n{threshold}",
        table(
            [
                [label, format(results[n], form)]
                for n, (label, form) in _ROWS.items()
                if results[n] is not None
            ]
        ),
    ]
    if curve := results.get("attack"):
        rows = [[format(point[n], form) for n, form in _ATTACK_COLUMNS.items()] for point in curve]
        parts.append(
            "Morphs as templates. Accuracy and entropy are those of the impostor's probes."
        )
        parts.append(table([[name.replace("_", " ") for name in _ATTACK_COLUMNS], *rows]))
    return "\n\n".join(parts)
