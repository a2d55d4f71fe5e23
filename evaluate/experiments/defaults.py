"""Every method at its defaults, against the calibrated plain network, on small subsets.

The digits need no download. Each other case runs if its data is given. The same command again
resumes, and reuses what has finished.
"""

import argparse
import json
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import uqjax
from evaluate import hardware
from evaluate.experiments.report import write_report
from uqjax.cli.compilation_cache import keeping_programs
from uqjax.evaluation.batches import sample_in_batches
from uqjax.evaluation.scoring import is_scaled
from uqjax.methods.registry import all_methods
from uqjax.storage.files import write_json
from uqjax.tasks.losses import scaled_losses
from uqjax.training.run_data import dataset_of

PLAIN, MARGIN = "deterministic", 1.05
_PUBLIC = {"input_mean": (0.485, 0.456, 0.406), "input_std": (0.229, 0.224, 0.225)}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m evaluate.experiments.defaults", description=__doc__)
    add = parser.add_argument
    add("--fashion", metavar="DATA", help="Fashion-MNIST, such as fashion_mnist")
    add("--flowers", metavar="FOLDER", help="the photos of the tutorial")
    add("--resnet20", nargs=2, metavar=("WEIGHTS", "DATA"), help="the public weights, and CIFAR-10")
    add("--adult", metavar="CSV", help="UCI's Adult, with the column income")
    add("--california", metavar="CSV", help="California housing, with median_house_value")
    add("--cases", nargs="+", metavar="NAME", help="by default all that have their data")
    add("--methods", nargs="+", default=list(all_methods()), metavar="NAME")
    add("--workdir", type=Path, default=Path("runs/defaults"))
    add("--output", type=Path, help="for the table and the JSON; by default the workdir")
    flags = parser.parse_args(argv)
    methods, results = list(dict.fromkeys([PLAIN, *flags.methods])), {}
    with keeping_programs():
        for name, options in cases(flags).items():
            if name in (flags.cases or [name]):
                cells = {m: _cell(flags.workdir / name, m, options) for m in methods}
                results[name] = {m: compared(cell, cells[PLAIN]) for m, cell in cells.items()}
    rows = [[f"`{m}`", *(_text(m, case[m]) for case in results.values())] for m in methods]
    contents = {"hardware": hardware.describe(), "cases": results}
    write_report(flags.output or flags.workdir, contents, [[["method", *results], *rows]], {})


def cases(flags: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """Returns the arguments of `fit` for each case. They only pick the data and its size."""

    def rows(train: int, validation: int, test: int) -> dict[str, str]:
        return {
            "train_split": f"train[:{train}]",
            "validation_split": f"train[{train}:{train + validation}]",
            "test_split": f"test[:{test}]",
        }

    weights, cifar10 = flags.resnet20 or (None, None)
    found: dict[str, dict[str, Any]] = {
        "digits": {"data": "digits"},
        "fashion": {"data": flags.fashion, "image_size": 14} | rows(768, 300, 600),
        "flowers": {"data": flags.flowers, "init": "facebook/dinov2-small", "image_size": 56}
        | rows(128, 64, 150),
        # The public weights have seen the whole training split.
        "resnet20": {"data": cifar10, "init": weights, **_PUBLIC}
        | rows(512, 0, 400)
        | {"validation_split": "test[5000:5200]"},
        "adult": {"data": flags.adult, "target": "income"} | rows(2000, 500, 2000),
        "california": {"data": flags.california, "target": "median_house_value"}
        | {"task": "regression"}
        | rows(2000, 500, 2000),
    }
    return {name: options for name, options in found.items() if options["data"]}


def _cell(folder: Path, method: str, options: dict[str, Any]) -> dict[str, Any]:
    """Trains and scores one model, unless that has been done."""
    if not (record := folder / f"{method}.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        began = time.process_time()
        try:
            # The scores from features change no prediction.
            how: Any = {
                "key": jax.random.key(0),
                "workdir": folder / method,
                "feature_scores": False,
            }
            found = _scored(uqjax.fit(method, None, **how, **options))
        except uqjax.InputError as error:
            found = {"refused": str(error)}
        write_json(record, found | {"cpu_seconds": round(time.process_time() - began)})
        shutil.rmtree(folder / method, ignore_errors=True)
    return dict(json.loads(record.read_bytes()))


def _scored(model: uqjax.Ensemble) -> dict[str, Any]:
    """Returns how the model predicts, and the losses of what `predict` gives for each test row."""
    task, calibration = model.task, model.calibration
    inputs, targets = dataset_of(model.spec).require_test()
    samples = sample_in_batches(model, inputs, "predicting", calibration.sampling)
    losses = scaled_losses(task, samples, targets, calibration.decisions)
    return calibration.scheme.options | {
        "task": task.name,
        "is_calibrated": is_scaled({"decisions": calibration.decisions.named}),
        "losses": {name: values.tolist() for name, values in losses.items()},
    }


def compared(cell: dict[str, Any], plain: dict[str, Any]) -> dict[str, Any]:
    """Replaces the losses by their means, and by the NLL's ratio with its paired 95% interval.

    A regression's NLL has no natural zero, so there the ratio is `exp` of the difference.
    """
    if "refused" in cell:
        return cell
    both = np.array([each["losses"]["nll"] for each in (cell, plain)])
    count = both.shape[1]
    resampled = both[:, np.random.default_rng(0).integers(count, size=(2000, count))]

    def ratio(losses: np.ndarray) -> np.ndarray:
        ours, theirs = losses.mean(axis=-1)
        return np.exp(ours - theirs) if cell["task"] == "regression" else ours / theirs

    means = {name: float(np.mean(values)) for name, values in cell["losses"].items()}
    interval = np.quantile(ratio(resampled), [0.025, 0.975]).tolist()
    others = {name: value for name, value in cell.items() if name != "losses"}
    return others | means | {"ratio": float(ratio(both)), "interval": interval}


def _text(method: str, cell: dict[str, Any]) -> str:
    if "refused" in cell:
        return "refused"
    if method == PLAIN:
        return f"NLL {cell['nll']:.3f}"
    text = "{:.2f} ({:.2f} to {:.2f})".format(cell["ratio"], *cell["interval"])
    return f"**{text}**" if cell["interval"][0] > MARGIN else text


if __name__ == "__main__":
    main()
