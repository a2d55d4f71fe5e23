"""The default deep ensemble on the UCI regression tables, over their standard splits."""

import argparse
import dataclasses
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy import stats

import uqjax
from evaluate import hardware
from evaluate.experiments.flags import count
from evaluate.experiments.report import write_report
from uqjax import metrics
from uqjax.data.dataset import Dataset, fingerprint, load_dataset
from uqjax.evaluation.temperatures import fit_scales, scaled_nll
from uqjax.machine.stacking import take
from uqjax.runs.fit import prepare, train
from uqjax.runs.journal import Saving
from uqjax.storage.files import write_json

# The NLL of the deep ensemble of Lakshminarayanan et al. (2017).
PUBLISHED = {"concrete": 3.06, "energy": 1.38, "wine": 0.94, "yacht": 1.18}
_COLUMNS = {
    "rmse": "RMSE",
    "nll": "NLL",
    "coverage_95": "Coverage of 95% intervals",
    "gain": "Scaled NLL, less the first member's",
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m evaluate.experiments.uci", description=__doc__)
    add = parser.add_argument
    add("tables", type=Path, nargs="+", help=".npz files of x, y and test_rows [splits, rows]")
    add("--splits", type=count, help="use only the first so many")
    add("--epochs", type=count, help="by default what uqjax chooses")
    add("--workdir", type=Path, default=Path("runs", "uci"), help="the same command again resumes")
    add("--output", type=Path, help="for the table and JSON; by default the workdir")
    flags = parser.parse_args(argv)
    flags.workdir.mkdir(parents=True, exist_ok=True)
    results = {
        table.stem: _all_splits(table, flags.splits, flags.epochs, flags.workdir)
        for table in flags.tables
    }
    rows = [["Table", "Splits", *_COLUMNS.values(), "Published NLL"]]
    for name, splits in results.items():
        columns = ([split[column] for split in splits] for column in _COLUMNS)
        cells = (f"{np.mean(values):.3f} ± {stats.sem(values):.3f}" for values in columns)
        published = str(PUBLISHED.get(name, ""))
        rows.append([name, str(len(splits)), *cells, published])
    settings = {"epochs": flags.epochs, "hardware": hardware.describe()}
    write_report(
        flags.output or flags.workdir, {"settings": settings, "tables": results}, [rows], {}
    )


def _all_splits(table: Path, most: int | None, epochs: int | None, workdir: Path) -> list[Any]:
    with np.load(table) as arrays:
        x, y, test_rows = arrays["x"], arrays["y"].reshape(-1, 1), arrays["test_rows"]
    name = f"{table.stem}-{fingerprint([x, y, test_rows])[:8]}-epochs-{epochs or 'default'}"
    given = {"method": "deep_ensemble", "task": "regression"} | (
        {"epochs": epochs} if epochs else {}
    )
    # Every split is standardised here, so the first one's job and programs serve for all.
    job, records = prepare(given | {"dataset": _standardised(x, y, test_rows[0])[0]}), []
    for number, rows in enumerate(test_rows[:most]):
        if not (record := workdir / f"{name}-split-{number}.json").exists():
            arrays, unit = _standardised(x, y, rows)
            data = load_dataset(arrays, "regression").hold_out(
                job.spec.training.validation_fraction
            )
            model = train(dataclasses.replace(job.with_seed(number), data=data), None, Saving())
            write_json(record, _figures(model, data, unit))
        records.append(json.loads(record.read_bytes()))
    return records


def _standardised(x: np.ndarray, y: np.ndarray, test_rows: np.ndarray) -> tuple[Any, float]:
    """Returns one split in z-scores of its training rows, and the unit of its targets."""
    arrays = {}
    for name, values in (("x", x), ("y", y)):
        known = np.delete(values, test_rows, axis=0)
        mean, std = known.mean(axis=0), np.where(known.std(axis=0) > 0, known.std(axis=0), 1)
        arrays[f"{name}_train"] = (known - mean) / std
        arrays[f"{name}_test"] = (values[test_rows] - mean) / std
    return arrays, std.item()


def _figures(model: uqjax.Ensemble, data: Dataset, unit: float) -> dict[str, float]:
    """Scores in the table's units. As in the paper, the NLL is of one Gaussian for the mixture."""
    assert data.validation is not None
    (x, y), (held_x, held_y), key = data.require_test(), data.validation, jax.random.key(0)
    test, held_out = (uqjax.sample(model, inputs, key=key) for inputs in (x, held_x))

    def after_scaling(members: slice) -> float:
        fitted = fit_scales(model.task, take(held_out, members), held_y, scale_samples=False)
        return scaled_nll(model.task, take(test, members), y, fitted)

    mixture = metrics.mixture_moments(test)
    bounds = metrics.prediction_interval(mixture, level=0.95)
    return {
        "rmse": float(metrics.rmse(mixture.mean, y)) * unit,
        "nll": float(metrics.gaussian_nll(mixture, y)) + math.log(unit),
        "coverage_95": float(metrics.interval_coverage(bounds, y)),
        "gain": after_scaling(slice(None)) - after_scaling(slice(1)),
    }


if __name__ == "__main__":
    main()
