"""What uqjax promises, measured on real data with its defaults.

Each part runs if its data is given.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

import uqjax
from evaluate import hardware
from evaluate.experiments.report import write_report
from uqjax.cli.compilation_cache import keeping_programs
from uqjax.training.run_data import dataset_of

Found = dict[str, dict[str, float]]
_TRUNK = "facebook/dinov2-small"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m evaluate.experiments.promises", description=__doc__)
    add = parser.add_argument
    add("--mammography", metavar="CSV", help="with the column class")
    add("--bike", metavar="CSV", help="with the columns dteday and cnt")
    add("--flowers", metavar="FOLDER", help="the photos of the tutorial")
    add("--ood", action="append", default=[], metavar="DATA", help="for the flowers; 200 rows each")
    add("--pacs", type=Path, metavar="FOLDER", help="with photo and art_painting")
    add("--output", type=Path, default=Path("runs/promises"))
    flags = parser.parse_args(argv)
    found: Found = {}
    with keeping_programs():
        found |= _rare_class(flags.mammography) if flags.mammography else {}
        found |= _later_rows(flags.bike) if flags.bike else {}
        found |= _other_images(flags.flowers, flags.ood) if flags.flowers else {}
        found |= _paintings(flags.pacs) if flags.pacs else {}
    cells = (
        [name, "; ".join(f"{n} {x:.1%}" for n, x in each.items())] for name, each in found.items()
    )
    contents = {"hardware": hardware.describe(), "cases": found}
    write_report(flags.output, contents, [[["Case", "Measured"], *cells]], {})


def _fit(data: Any, **options: Any) -> uqjax.Ensemble:
    return uqjax.fit(None, None, data, key=jax.random.key(0), **options)


def _rare_class(path: str) -> Found:
    model, found = _fit(path, target="class"), {}
    inputs, labels = dataset_of(model.spec).require_test()
    for name, per_class in (("90% sets", True), ("90% sets, `--per_class=false`", False)):
        sets = np.asarray(
            uqjax.calibrate(model, coverage=0.9, per_class=per_class).apply(inputs).set
        )
        kinds = {"the common class": 0, f"the {labels.sum()} rare rows": 1}
        found[f"mammography, {name}"] = {n: sets[labels == c, c].mean() for n, c in kinds.items()}
        found[f"mammography, {name}"]["sets with both classes"] = sets.all(axis=1).mean()
    return found


def _later_rows(path: str) -> Found:
    """Trains on the earlier rows alone, and holds each report against what the last tenth gets."""
    frame, found = pd.read_csv(path), {}
    earlier, later = frame[: len(frame) * 9 // 10], frame[len(frame) * 9 // 10 :]
    for name, options in (("at random", {}), ("`--time=dteday`", {"time": "dteday"})):
        model = uqjax.calibrate(_fit(earlier, target="cnt", **options), coverage=0.9)
        own, new = (uqjax.evaluate(model, data)["decisions"] for data in (None, later))
        found[f"bike, 90% intervals, {name}"] = {
            "reported": own["conformal"]["test"]["coverage"],
            "on later rows": new["conformal"]["test"]["coverage"],
            "later rows flagged": new["unfamiliar"]["test"]["flagged"],
        }
    return found


def _other_images(folder: str, others: list[str]) -> Found:
    model = uqjax.calibrate(_fit(folder, init=_TRUNK), target_risk=0.02)
    results = uqjax.evaluate(model, ood=others, ood_split="[:200]" if others else None)
    tested = {name: entry["test"] for name, entry in results["decisions"].items()}
    flagged = {Path(name).stem: x["flagged"] for name, x in results.get("ood_sets", {}).items()}
    return {
        "flowers on DINOv2, flagged": {"flowers": tested["unfamiliar"]["flagged"]} | flagged,
        "flowers on DINOv2, 2% risk": tested["abstention"],
    }


def _paintings(folder: Path) -> Found:
    model = uqjax.calibrate(_fit(folder / "photo", init=_TRUNK), coverage=0.9, target_risk=0.05)
    found = {}
    for name, data in (("photos", None), ("paintings", folder / "art_painting")):
        results = uqjax.evaluate(model, data, test_split=data and "all")
        tested = {name: entry["test"] for name, entry in results["decisions"].items()}
        figures = {"error": results["calibrated"]["error"]} | tested["unfamiliar"]
        figures |= tested["abstention"] | {"coverage": tested["conformal"]["coverage"]}
        found[f"PACS photos on DINOv2, 5% risk and 90% sets, on {name}"] = figures
    return found


if __name__ == "__main__":
    main()
