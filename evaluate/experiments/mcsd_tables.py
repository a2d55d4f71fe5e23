"""Tables 1 to 3 and Figures 3 to 6 of the MCSD paper, one dataset at a time."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from evaluate.experiments.flags import Parser, count
from evaluate.experiments.report import Draw, Rows, cell, write_report
from evaluate.experiments.study import Entry, Outcome, Study
from uqjax import metrics, plots
from uqjax.storage.formatting import FIGURE_NAMES

SIZES: dict[str, dict[str, Any]] = {
    # The paper gives the network, the batch size and T. The rest is Huang et al.'s recipe.
    "full": {
        "training": "--model=resnet110 --epochs=500 --batch_size=32 --schedule=step",
        "drop_rates": {"mc_dropout": [0.05, 0.1, 0.2, 0.3], "mcsd": [0.1, 0.2, 0.3, 0.4, 0.5]},
        "sampling_factors": [],
    },
    # One training for each method, so only the sampling rate is searched.
    "reduced": {
        "training": "--model=resnet110 --dtype=bfloat16 --epochs=55 --batch_size=256 "
        "--learning_rate=0.2 --weight_decay=5e-4",
        "drop_rates": {"mc_dropout": [0.1], "mcsd": [0.3]},
        "sampling_factors": [0.5, 1.0, 1.5],
    },
}
# These sets' defaults, spelled out so that a file such as svhn.npz gets them too.
_BY_DATASET = {"svhn": ["--shift=2", "--flip=false"], "cifar100": ["--weight_decay=5e-4"]}
_LABELS = {"deterministic": "DET", "mc_dropout": "MCDO", "sbn": "SBN", "mcsd": "MCSD"}
_COLUMNS = ("error", "brier_top_label", "ece", "nll")
# Tables 1 to 3 of Wandzik, Vicente Garcia and Krüger, in the order of _COLUMNS.
_PAPER = {
    "cifar10": {
        "DET": (0.056, 0.045, 0.199, 0.270),
        "MCDO": (0.072, 0.037, 0.041, 0.200),
        "SBN": (0.085, 0.062, 0.115, 0.358),
        "MCSD": (0.058, 0.039, 0.041, 0.189),
    },
    "cifar100": {
        "DET": (0.261, 0.169, 0.191, 1.355),
        "MCDO": (0.243, 0.122, 0.027, 0.901),
        "SBN": (0.305, 0.175, 0.160, 1.472),
        "MCSD": (0.255, 0.126, 0.032, 0.936),
    },
    "svhn": {
        "DET": (0.034, 0.024, 0.033, 0.132),
        "MCDO": (0.031, 0.023, 0.061, 0.121),
        "SBN": (0.111, 0.059, 0.066, 0.401),
        "MCSD": (0.033, 0.024, 0.050, 0.128),
    },
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("mcsd_tables", __doc__, "cifar10")
    add = parser.add_argument
    add("--methods", nargs="+", choices=_LABELS, default=list(_LABELS), help="by default all")
    add("--num_samples", type=count, default=50, help="T; by default 50")
    add("--independent", action="store_true", help="MCSD's masks, as in the paper; not stratified")
    flags, training = parser.parse(argv)

    size = SIZES[flags.size]
    of_data = _BY_DATASET.get(Path(flags.dataset).stem, [])
    entries = _entries(size, [*of_data, *size["training"].split(), *training], flags.num_samples)
    if flags.independent:
        mcsd = entries["MCSD"]
        entries["MCSD"] = dataclasses.replace(mcsd, flags=[*mcsd.flags, "--stratified=false"])
    study = Study(flags.workdir, entries, flags.dataset, flags.ood, flags.ood_split)
    outcomes = {
        label: [study.outcome(label, seed) for seed in range(flags.seeds)]
        for label in map(_LABELS.__getitem__, flags.methods)
    }
    figures = {label: [each.figures for each in seeds] for label, seeds in outcomes.items()}
    write_report(
        flags.output,
        {"settings": {"size": flags.size} | study.settings(), "methods": figures},
        [table(figures, flags.dataset)],
        _plots({label: seeds[0] for label, seeds in outcomes.items()}),
    )


def table(figures: Mapping[str, Sequence[dict[str, Any]]], dataset: str) -> Rows:
    paper = _PAPER.get(Path(dataset).stem, {})
    extra = ["ood_auroc"] if "ood_auroc" in next(iter(figures.values()))[0] else []
    columns = [*_COLUMNS, *extra]
    rows = [["Method", *(FIGURE_NAMES[name] for name in columns)]]
    for label, seeds in figures.items():
        rows.append([label, *(cell(name, seeds) for name in columns)])
        if label == "DET":  # The paper leaves out this baseline, which costs nothing.
            scaled = (
                cell(f"scaled_{n}", seeds) if f"scaled_{n}" in seeds[0] else "" for n in columns
            )
            rows.append(["DET, with a fitted temperature", *scaled])
        if label in paper:
            theirs = (f"*{value:.3f}*" for value in paper[label])
            rows.append([f"*{label}, paper*", *theirs, *("" for _ in extra)])
    return rows


def _entries(size: dict[str, Any], training: list[str], passes: int) -> dict[str, Entry]:
    dropping = partial(
        Entry, flags=training, num_samples=passes, sampling_factors=size["sampling_factors"]
    )
    return {
        "DET": Entry("deterministic", training),
        "SBN": Entry("sbn", num_samples=passes, base="DET"),
        **{_LABELS[name]: dropping(name, drop_rates=r) for name, r in size["drop_rates"].items()},
    }


def _plots(outcomes: Mapping[str, Outcome]) -> dict[str, list[list[Draw]]]:
    logits = {label: each.logits[-1] for label, each in outcomes.items()}
    labels = next(iter(outcomes.values())).labels
    found = {"reliability": partial(plots.reliability_diagram, logits, labels, from_logits=True)}
    entropies = {
        label: metrics.entropy(each.ood_logits[-1], from_logits=True)
        for label, each in outcomes.items()
        if each.ood_logits is not None
    }
    if entropies:
        found["entropy_cdf"] = partial(plots.entropy_cdf, entropies)
    return {name: [[draw]] for name, draw in found.items()}


if __name__ == "__main__":
    main()
