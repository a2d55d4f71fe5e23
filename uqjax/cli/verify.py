"""Verifies faces, with the uncertainty of each decision.

On a dataset with a folder for each person, it leaves out those that the run was trained on, sets
a threshold and stores it with the run. Two images are then compared at that threshold.
"""

import logging
from collections.abc import Sequence

import jax

from uqjax.cli import flags as flag_tools
from uqjax.cli.evaluate import add_sampling_flags
from uqjax.evaluation.scoring import Results
from uqjax.faces import report
from uqjax.faces.protocol import Protocol
from uqjax.faces.verification import run_verification
from uqjax.runs.config import read_config
from uqjax.runs.results import SAMPLING, THRESHOLD, stored_fit
from uqjax.runs.run import load
from uqjax.storage.files import to_json, write_json
from uqjax.storage.formatting import table

log = logging.getLogger(__name__)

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


def run(argv: Sequence[str]) -> None:
    parser = flag_tools.Parser("verify", __doc__)
    add = parser.add_argument
    add("--workdir", type=flag_tools.path, metavar="DIR", required=True, help="the run")
    add("--dataset", metavar="DATA", help="a folder with a folder for each person")
    add("--images", nargs=2, metavar="FILE", help="two images to compare, in place of a dataset")
    text = "a folder for every pair's decision, and figures"
    add("--output", type=flag_tools.path, metavar="DIR", help=text)
    add_sampling_flags(parser, of_run=True)
    flag_tools.add_fields(parser.add_argument_group("protocol"), Protocol)
    flags = parser.parse(argv)
    workdir, output, as_json = flags.pop("workdir"), flags.pop("output", None), flags.pop("json", 0)
    if output:
        report.check_folder(output)

    config, dataset = read_config(workdir), flags.pop("dataset", None)
    if not (dataset or flags.keys() & {"threshold", "threshold_dataset", "far"}):
        fitted, sampling = stored_fit(workdir / THRESHOLD, flags)
        flags = sampling | {"threshold": fitted.get("threshold")} | flags
    seed = flags.pop("seed", config.seed)
    verification = run_verification(
        load(workdir),
        dataset,
        key=jax.random.key(seed),
        seen_before=config.earlier_classes,
        **flags,
    )
    results = verification.results
    print(to_json(results) if as_json else (_of_people if dataset else _of_two_images)(results))
    if "threshold_people" in results:
        names = ("threshold", "target_far", "threshold_people", *SAMPLING)
        write_json(workdir / THRESHOLD, {n: (results | {"seed": seed})[n] for n in names})
    if output:
        report.write_report(output, verification, config.plan.method.name)
        log.info("\nWrote every pair's decision and the figures to %s", output)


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
