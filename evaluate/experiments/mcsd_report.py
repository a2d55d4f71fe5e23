"""Our figures beside those of the MCSD paper, as a table and plots."""

import functools
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evaluate.experiments.mcsd_runs import Outcome
from uqjax import metrics, plots
from uqjax.files import write_json, write_text
from uqjax.formatting import FIGURE_NAMES
from uqjax.plots._axes import to_png

LABELS = {"deterministic": "DET", "mc_dropout": "MCDO", "sbn": "SBN", "mcsd": "MCSD"}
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


def write_report(
    output: Path, settings: dict[str, Any], outcomes: Mapping[str, Sequence[Outcome]]
) -> str:
    """Writes the results, the table and the first seed's plots, and returns the table."""
    output.mkdir(parents=True, exist_ok=True)
    figures = {label: [each.figures for each in seeds] for label, seeds in outcomes.items()}
    write_json(output / "results.json", {"settings": settings, "methods": figures})
    table = _table(figures, _PAPER.get(Path(settings["dataset"]).stem, {}))
    write_text(output / "table.md", table + "\n")

    first = {label: seeds[0].predictions for label, seeds in outcomes.items()}
    logits = {label: arrays["logits"] for label, arrays in first.items()}
    labels = next(iter(first.values()))["labels"]
    draw = functools.partial(plots.reliability_diagram, logits, labels, from_logits=True)
    (output / "reliability.png").write_bytes(to_png(draw))
    if settings["ood"]:
        entropy = {k: metrics.entropy(v["ood_logits"], from_logits=True) for k, v in first.items()}
        draw = functools.partial(plots.entropy_cdf, entropy)
        (output / "entropy_cdf.png").write_bytes(to_png(draw))
    return table


def _table(
    figures: Mapping[str, Sequence[dict[str, Any]]], paper: Mapping[str, Sequence[float]]
) -> str:
    extra = ["ood_auroc"] if "ood_auroc" in next(iter(figures.values()))[0] else []
    columns = [*_COLUMNS, *extra]
    rows = [["Method", *(FIGURE_NAMES[name] for name in columns)], ["---"] * (len(columns) + 1)]
    for label, seeds in figures.items():
        rows.append([label, *(_cell(name, seeds) for name in columns)])
        if label in paper:
            theirs = (f"*{value:.3f}*" for value in paper[label])
            rows.append([f"*{label}, paper*", *theirs, *("" for _ in extra)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(name: str, seeds: Sequence[dict[str, Any]]) -> str:
    """The mean and standard deviation over seeds, or one seed's 95% interval over examples."""
    values = [figures[name] for figures in seeds]
    if len(values) > 1:
        return f"{statistics.mean(values):.4f} ± {statistics.stdev(values):.4f}"
    interval = seeds[0]["intervals"].get(name)
    return f"{values[0]:.4f}" + (" ({:.3f} to {:.3f})".format(*interval) if interval else "")
