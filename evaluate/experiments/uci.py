"""Every method at its defaults on the UCI regression tables, over the standard splits."""

import argparse
import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy import stats

import uqjax
from evaluate import hardware
from evaluate.experiments.flags import count
from evaluate.experiments.report import Draw, Rows, dots, write_report
from evaluate.experiments.uci_tables import PUBLISHED, Table, read_table
from uqjax import metrics
from uqjax.data.dataset import Dataset, fingerprint, load_dataset
from uqjax.evaluation.cost import cost
from uqjax.evaluation.scoring import summarise_prediction
from uqjax.methods.registry import all_methods
from uqjax.runs.fit import prepare, train
from uqjax.runs.journal import Saving
from uqjax.storage.files import write_json
from uqjax.tasks.losses import fit_scaling

Splits = list[dict[str, float]]

_PLAIN = "deterministic"
_COLUMNS = {"rmse": "RMSE", "nll": "NLL", "coverage_95": "Coverage of 95% intervals"}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m evaluate.experiments.uci", description=__doc__)
    add, methods = parser.add_argument, list(all_methods())
    text = "folders like UCI_Datasets/concrete, or .npz files of x, y and test_rows [splits, rows]"
    add("tables", type=Path, nargs="+", help=text)
    text = "those to set beside the plain network; by default all"
    add("--methods", nargs="+", choices=methods, default=methods, metavar="NAME", help=text)
    add("--splits", type=count, help="use only the first so many")
    add("--epochs", type=count, help="by default what uqjax chooses")
    add("--workdir", type=Path, default=Path("runs", "uci"), help="the same command again resumes")
    add("--output", type=Path, help="for the tables, plot and JSON; by default the workdir")
    flags = parser.parse_args(argv)
    try:
        tables = list(map(read_table, flags.tables))
    except uqjax.InputError as error:
        parser.error(str(error))
    flags.workdir.mkdir(parents=True, exist_ok=True)
    names = dict.fromkeys([_PLAIN, *flags.methods])
    results = {t.name: {name: _all_splits(t, name, flags) for name in names} for t in tables}
    stored = {"settings": {"epochs": flags.epochs, "hardware": hardware.describe()}}
    panels = [[_panel(*each, "rmse"), _panel(*each, "nll")] for each in results.items()]
    write_report(
        flags.output or flags.workdir,
        stored | {"tables": results},
        [_rows(name, each) for name, each in results.items()],
        {"methods": panels},
    )


def _rows(table: str, methods: Mapping[str, Splits]) -> Rows:
    rows = [
        [f"Method, on {table}", *_COLUMNS.values(), "Scaled NLL, less the plain one's", "FLOPs"]
    ]
    rows += [[method, *_cells(each, methods[_PLAIN])] for method, each in methods.items()]
    for method, (rmse, nll) in PUBLISHED.get(table, {}).items():
        rows.append([f"*{method}, published*", f"*{rmse}*", f"*{nll}*", "", "", ""])
    return rows


def _cells(splits: Splits, plain: Splits) -> list[str]:
    """Gives means and standard errors over the splits, and the FLOPs as a multiple of `plain`'s."""
    columns = [[split[name] for split in splits] for name in _COLUMNS]
    gaps = [ours["scaled_nll"] - its["scaled_nll"] for ours, its in zip(splits, plain, strict=True)]
    *cells, gap = (
        f"{np.mean(each):.3f}" + f" ± {_error(each):.3f}" * (len(each) > 1)
        for each in (*columns, gaps)
    )
    return [*cells, gap * (splits is not plain), f"{splits[0]['flops'] / plain[0]['flops']:.3g}"]


def _error(values: list[float]) -> float:
    return float(stats.sem(values)) if len(values) > 1 else 0.0


def _panel(table: str, methods: Mapping[str, Splits], figure: str) -> Draw:
    values = {method: [split[figure] for split in splits] for method, splits in methods.items()}
    bars = {m: np.mean(v) + _error(v) * np.array([0, -1, 1]) for m, v in values.items()}
    published = PUBLISHED.get(table, {}).items()
    lines = {f"published {method}": both[figure == "nll"] for method, both in published}
    return partial(dots, bars, f"{_COLUMNS[figure]} on {table}, with its standard error", lines)


def _all_splits(table: Table, method: str, flags: argparse.Namespace) -> Splits:
    _, x, y, test_rows = table
    content, epochs = fingerprint([x, y, test_rows])[:8], flags.epochs
    name = f"{table.name}-{content}-{method}-epochs-{epochs or 'default'}"
    given = {"method": method, "task": "regression", "calibrate": False}
    given |= {"epochs": epochs} if epochs else {}
    given |= {"drop_rate": 0.1} if method == "mc_dropconnect" else {}  # That of dropout.
    # Every split is standardised here, so the first one's job and programs serve for all. They
    # have the quantiles of its training inputs, and nothing of any target.
    job, records = prepare(given | {"dataset": _standardised(x, y, test_rows[0])[0]}), []
    for number, rows in enumerate(test_rows[: flags.splits]):
        if not (record := flags.workdir / f"{name}-split-{number}.json").exists():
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
    scaled = model.task.predict_in_blocks(test, fit_scaling(model.task, held_out, held_y))
    mixture = metrics.mixture_moments(test)
    bounds = metrics.prediction_interval(mixture, level=0.95)
    return {
        "rmse": float(metrics.rmse(mixture.mean, y)) * unit,
        "nll": float(metrics.gaussian_nll(mixture, y)) + math.log(unit),
        "coverage_95": float(metrics.interval_coverage(bounds, y)),
        "scaled_nll": summarise_prediction(model.task, scaled, y)["nll"] + math.log(unit),
        "flops": cost(model, model.calibration.sampling)["prediction_flops"],
    }


if __name__ == "__main__":
    main()
