"""Default runs on text, masks and several labels, and MCSD beside a calibrated plain network.

Finished runs are not trained again, so the same command again goes on.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evaluate import hardware
from evaluate.experiments.commands import run
from evaluate.experiments.report import Rows, cell, write_report
from uqjax.comparison.compare import compare
from uqjax.runs.results import RESULTS

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_UNET = {"ignore_label": 11, "model": "unet", "epochs": 30}
# Each run's data set, and its flags.
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "clinc150": ("clinc150", {"init": _MINILM}),
    "goemotions": ("goemotions", {"init": _MINILM}),
    "camvid": ("camvid", {"init": "facebook/dinov2-small", "ignore_label": 11}),
    "sst2": ("sst2", {"init": _MINILM}),
    "sst2_plain": ("sst2", {"init": _MINILM, "method": "deterministic"}),
    "sst2_mcsd": ("sst2", {"init": _MINILM, "method": "mcsd"}),
    "unet_plain": ("camvid", _UNET | {"method": "deterministic"}),
    "unet_mcsd": ("camvid", _UNET | {"method": "mcsd"}),
}
_FURTHER = {
    "mean_iou": "mean IoU",
    "wrong_pixel_auroc": "AUROC of wrong pixels",
    "micro_f1": "micro F1",
    "mean_average_precision": "mean average precision",
}


def main(argv: Sequence[str] | None = None) -> None:
    prog = "python -m evaluate.experiments.text_and_masks"
    parser = argparse.ArgumentParser(prog, description=__doc__)
    add = parser.add_argument
    add("--text", type=Path, required=True, help="with the folders clinc150, goemotions and sst2")
    add("--camvid", type=Path, required=True, help="with SPLIT/images and SPLIT/masks")
    add("--runs", nargs="*", choices=list(RUNS), default=list(RUNS), help="by default all")
    add("--workdir", type=Path, default=Path("runs/text_and_masks"))
    add("--output", type=Path, help="for the tables; by default the workdir")
    flags = parser.parse_args(argv)

    def is_finished(name: str) -> bool:
        return (flags.workdir / name / RESULTS).exists()

    for name in (name for name in flags.runs if not is_finished(name)):
        data, options = RUNS[name]
        folder = flags.camvid if data == "camvid" else flags.text / data
        ood = {"ood": folder / "oos_test.csv"} if data == "clinc150" else {}
        run("train", dataset=folder, workdir=flags.workdir / name, **options, **ood)
    results = {
        name: json.loads((flags.workdir / name / RESULTS).read_bytes())
        | {"dataset": RUNS[name][0], "workdir": None}
        for name in filter(is_finished, RUNS)
    }
    for each in results.values():
        each.pop("ood_sets", None)  # `ood` has the same figures, without a path.
    for pair in ("sst2", "unet"):
        if all(map(is_finished, names := [f"{pair}_plain", f"{pair}_mcsd"])):
            row = compare([flags.workdir / name for name in names], progress=False)["rows"][1]
            results[names[1]]["against_plain"] = row["paired"]
    contents = {"hardware": hardware.describe(), "runs": results}
    write_report(flags.output or flags.workdir, contents, [_table(results)], {})


def _table(results: dict[str, Any]) -> Rows:
    rows = [["Run", "Method", "Error", "NLL", "ECE", "Plain passes", "Further figures"]]
    for name, each in results.items():
        ours = each["calibrated"]
        further = [f"{title} {ours[key]:.3f}" for key, title in _FURTHER.items() if key in ours]
        if ood := each.get("ood"):
            further.append(f"OOD AUROC {ood['auroc']:.3f}, by kNN {ood['auroc_knn']:.3f}")
        if gaps := each.get("against_plain"):
            gap = gaps["difference"]["nll"], *gaps["intervals"]["nll"]
            further.append("NLL less plain's {:+.3f} ({:+.3f} to {:+.3f})".format(*gap))
        scores = f"{ours['error']:.2%}", cell("nll", [ours], 3), f"{ours['ece']:.3f}"
        passes = f"{ours['cost']['plain_passes']:.1f}"
        rows.append([name, each["method"], *scores, passes, "; ".join(further)])
    return rows


if __name__ == "__main__":
    main()
