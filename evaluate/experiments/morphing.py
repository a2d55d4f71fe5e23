"""Face verification and the morphing attack of the MCSD paper (Figures 2, 7 and 8).

The people of one folder are divided into folds. Each fold is held out in turn from a model of
many people; for the first, there is also a model of few, and both are attacked. The same command
again resumes. Any further flags go to `uqjax train`.
"""

import argparse
import json
import shutil
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evaluate import hardware
from evaluate.experiments.commands import run
from uqjax.faces.report import plot_attacks, save_figure
from uqjax.files import write_json, write_text

SIZES: dict[str, dict[str, Any]] = {
    # For VGGFace2. The paper does not say how many people it tests on.
    "full": {"training": "--recipe=paper_faces", "many": 1000, "few": 100, "held": 100, "folds": 1},
    # For the 40 people of ORL.
    "reduced": {
        "training": "--recipe=faces --init=timm/resnet18.a1_in1k --image_size 112 92",
        "many": 30,
        "few": 10,
        "held": 10,
        "folds": 4,
    },
}
_COLUMNS = {
    "eer": ("Equal error rate", ".1%"),
    "far": ("FAR", ".1%"),
    "frr": ("FRR", ".1%"),
    "entropy_right": ("Entropy if right", ".2f"),
    "entropy_wrong": ("Entropy if wrong", ".2f"),
    "entropy_auroc": ("AUROC of entropy", ".2f"),
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--dataset", required=True, help="a folder with a folder for each person")
    add("--size", choices=SIZES, default="reduced", help="by default reduced")
    add("--many", type=int, help="people for the larger model")
    add("--few", type=int, help="people for the smaller one")
    add("--held", type=int, help="people in a fold: half set the threshold, and half are tested")
    add("--folds", type=int, help="how many to hold out in turn")
    add("--far", type=float, default=1e-3, help="by default 0.001")
    add("--num_samples", type=int, default=50, help="T; by default 50")
    add("--workdir", type=Path, default=Path("runs/morphing"), help="by default runs/morphing")
    add("--output", type=Path, help="for the table, plots and JSON; by default the workdir")
    flags, training = parser.parse_known_args(argv)
    size = {name: getattr(flags, name, None) or value for name, value in SIZES[flags.size].items()}
    size["training"] = size["training"].split() + training
    held, few, many = size["held"], size["few"], size["many"]

    def outcome(fold: int, people: int) -> dict[str, Any]:
        start, stop = fold * held, (fold + 1) * held
        spans = [(0, min(start, people)), (stop, people + held)]
        classes = ",".join(f"{low}:{high}" for low, high in spans if low < high)
        folder = flags.workdir / f"fold{fold + 1}-{people}"
        common = {"dataset": flags.dataset, "workdir": folder / "run"}
        run("train", *size["training"], classes=classes, **common)
        report = folder / f"verified-{flags.num_samples}-{flags.far}"
        if (report / "verification.json").exists():
            return dict(json.loads((report / "verification.json").read_bytes()))
        options = {"far": flags.far, "num_samples": flags.num_samples, "output": report}
        return run("verify", classes=f"{start}:{stop}", attack=fold == 0, **common, **options)

    rows = {f"{many} people, fold {fold + 1}": outcome(fold, many) for fold in range(size["folds"])}
    mean = {name: _mean([row[name] for row in rows.values()]) for name in _COLUMNS}
    attacked = {f"{few} people": outcome(0, few), f"{many} people": next(iter(rows.values()))}
    rows |= {f"{many} people, mean": mean, f"{few} people, fold 1": attacked[f"{few} people"]}

    output = flags.output or flags.workdir
    output.mkdir(parents=True, exist_ok=True)
    settings = size | {"size": flags.size, "dataset": Path(flags.dataset).name}
    results = {"settings": settings, "hardware": hardware.describe(), "models": rows}
    write_json(output / "results.json", results)
    write_text(output / "table.md", (table := _table(rows)) + "\n")
    curves = {name: row["attack"] for name, row in attacked.items()}
    save_figure(output / "attack.png", plot_attacks(curves))
    report = flags.workdir / f"fold1-{many}" / f"verified-{flags.num_samples}-{flags.far}"
    for name in ("morph.png", "scores.png"):
        shutil.copy(report / name, output)
    print(table)


def _mean(values: list[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return statistics.mean(present) if present else None


def _table(rows: dict[str, dict[str, Any]]) -> str:
    lines = [["Trained on", *(title for title, _ in _COLUMNS.values())], ["---"] * 7]
    for label, row in rows.items():
        cells = (
            "" if row[n] is None else format(row[n], form) for n, (_, form) in _COLUMNS.items()
        )
        lines.append([label, *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    main()
