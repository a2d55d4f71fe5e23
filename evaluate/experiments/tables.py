"""uqjax at its defaults against gradient boosting, on five tables and three splits of each.

Both sides get the same rows and the same features. CatBoost has a column if it is installed. The
same command again resumes.
"""

import argparse
import importlib.util
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss, root_mean_squared_error

import uqjax
from evaluate import hardware
from evaluate.experiments.report import write_report
from uqjax.cli.compilation_cache import keeping_programs
from uqjax.data.dataset import Dataset, load_dataset
from uqjax.data.options import DataOptions
from uqjax.data.stored import fixed_shuffle
from uqjax.storage.files import write_json

# The file, the target and the task. The recipe was chosen on the first three, apart from
# `stopping_margin`, which followed a first result on mammography.
TABLES: dict[str, tuple[str, str, Any]] = {
    "adult": ("adult_train.csv", "income", "classification"),
    "california": ("california.csv", "median_house_value", "regression"),
    "abalone": ("abalone.csv", "rings", "regression"),
    "bike": ("bike.csv", "cnt", "regression"),
    "mammography": ("mammography.csv", "class", "classification"),
}
SPLITS, COVERAGE = 3, 0.9
SIZES = (500, 1000, 2000, 4000, 8000, 16_000, 32_000)
_MOST_TRAIN, _MOST_TEST = 10_000, 5000
Frames = dict[str, pd.DataFrame]
Figures = dict[str, float]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m evaluate.experiments.tables", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help=f"with {', '.join(file for file, _, _ in TABLES.values())}")
    add("--tables", nargs="+", choices=list(TABLES), default=list(TABLES))
    add("--sizes", action="store_true", help="also train on more and more rows of Adult")
    add("--workdir", type=Path, default=Path("runs/tables"))
    add("--output", type=Path, help="for the tables and the JSON; by default the workdir")
    flags = parser.parse_args(argv)
    flags.workdir.mkdir(parents=True, exist_ok=True)
    sides = {"uqjax": _ours, "boosting": _boosting}
    sides |= {"CatBoost": _catboost} if importlib.util.find_spec("catboost") else {}

    def measured(label: str, side: str, frames: Frames, table: str, seed: int) -> Figures:
        if not (record := flags.workdir / f"{label}-{side}.json").exists():
            write_json(record, sides[side](frames, *TABLES[table][1:], seed))
        return dict(json.loads(record.read_bytes()))

    results: dict[str, Any] = {}
    sizes: dict[int, Any] = {}
    with keeping_programs():
        for name in flags.tables:
            splits = splits_of(pd.read_csv(flags.folder / TABLES[name][0]))
            results[name] = {
                side: [measured(f"{name}-{i}", side, x, name, i) for i, x in enumerate(splits)]
                for side in sides
            }
        for size in SIZES if flags.sizes else ():
            draws = list(enumerate(_draws_of_adult(flags.folder, size)))
            sizes[size] = {
                side: [measured(f"rows-{size}-{i}", side, x, "adult", i) for i, x in draws]
                for side in [*sides][:2]
            }
    tables = [_scores(results), _intervals(results), *([_by_size(sizes)] if sizes else [])]
    contents = {"hardware": hardware.describe(), "tables": results, "adult_by_rows": sizes}
    write_report(flags.output or flags.workdir, contents, tables, {})


def splits_of(frame: pd.DataFrame) -> list[Frames]:
    """Tests on disjoint rows of the first 60% of a fixed shuffle. Tuning scored the rest."""
    order, size = fixed_shuffle(len(frame)), min(len(frame) // 5, _MOST_TEST)
    splits = []
    for number in range(SPLITS):
        test = order[number * size : (number + 1) * size]
        others = np.random.RandomState(number).permutation(np.setdiff1d(order, test))
        splits.append({"train": frame.iloc[others[:_MOST_TRAIN]], "test": frame.iloc[test]})
    return splits


def _draws_of_adult(folder: Path, size: int) -> list[Frames]:
    """Draws training rows, each time from another part of a fixed shuffle."""
    train, test = (pd.read_csv(folder / f"adult_{name}.csv") for name in ("train", "test"))
    order, step = fixed_shuffle(len(train)), len(train) // SPLITS
    rows = (np.roll(order, -number * step)[:size] for number in range(SPLITS))
    return [{"train": train.iloc[each], "test": test} for each in rows]


def _ours(frames: Frames, target: str, task: Any, seed: int) -> Figures:
    model = uqjax.fit(None, None, frames, target=target, task=task, key=jax.random.key(seed))
    if task == "classification":
        return {"score": uqjax.evaluate(model)["calibrated"]["nll"]}
    results = uqjax.evaluate(model, coverage=COVERAGE)
    return {"score": results["calibrated"]["rmse"]} | results["decisions"]["conformal"]["test"]


def _encoded(frames: Frames, target: str, task: Any) -> tuple[Dataset, list[int]]:
    """Returns the features that uqjax makes, and the places of the categories among them."""
    data = load_dataset(frames, task, DataOptions(target=target))
    parts = [part for _, part in data.layout.features or ()]
    return data, [place for place, part in enumerate(parts) if isinstance(part, tuple)]


def _boosting(frames: Frames, target: str, task: Any, seed: int) -> Figures:
    data, categories = _encoded(frames, target, task)
    options: dict[str, Any] = {"learning_rate": 0.05, "max_iter": 5000, "early_stopping": True}
    options |= {"categorical_features": categories or None, "random_state": seed}
    if task == "regression":
        return _of_values(lambda: ensemble.HistGradientBoostingRegressor(**options), data)
    # The calibration is fitted by cross-validation, so the model itself has all rows.
    model = ensemble.HistGradientBoostingClassifier(**options)
    return _of_classes(CalibratedClassifierCV(model, ensemble=False), data)


def _catboost(frames: Frames, target: str, task: Any, seed: int) -> Figures:
    import catboost

    data, categories = _encoded(frames, target, task)
    data = data.map_inputs(lambda x, _: pd.DataFrame(x).astype(dict.fromkeys(categories, int)))
    options = {"cat_features": categories, "random_seed": seed, "verbose": False}
    options |= {"allow_writing_files": False}
    if task == "regression":
        return _of_values(lambda: catboost.CatBoostRegressor(**options), data)
    return _of_classes(catboost.CatBoostClassifier(**options), data)


def _of_classes(model: Any, data: Dataset) -> Figures:
    x, labels = data.require_test()
    return {"score": log_loss(labels, model.fit(*data.train).predict_proba(x))}


def _of_values(make: Callable[[], Any], data: Dataset) -> Figures:
    """Scores a model of all rows, and the split conformal intervals of one that leaves out 10%."""
    (x, y), (test_x, test_y) = ((x, y.ravel()) for x, y in (data.train, data.require_test()))
    held = len(y) // 10
    model = make().fit(x[held:], y[held:])
    errors = np.sort(abs(model.predict(x[:held]) - y[:held]))
    radius = errors[math.ceil((held + 1) * COVERAGE) - 1]
    return {
        "score": float(root_mean_squared_error(test_y, make().fit(x, y).predict(test_x))),
        "coverage": float(np.mean(abs(model.predict(test_x) - test_y) <= radius)),
        "width": float(2 * radius),
    }


def _mean(splits: list[Figures], name: str) -> float:
    return float(np.mean([figures[name] for figures in splits]))


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:#.4g}"


def _scores(results: dict[str, Any]) -> list[list[str]]:
    sides = list(next(iter(results.values())))
    means = np.array([[_mean(each[side], "score") for side in sides] for each in results.values()])
    ratios = means[:, :1] / means[:, 1:]
    rows = [["Table", *sides, *(f"uqjax over {side}" for side in sides[1:])]]
    for name, own, ratio in zip(results, means, ratios, strict=True):
        score = "RMSE" if TABLES[name][2] == "regression" else "NLL"
        rows.append([f"{name}, {score}", *map(_number, own), *(f"{x:.3f}" for x in ratio)])
    overall = np.exp(np.log(ratios).mean(axis=0))
    return [*rows, ["geometric mean", *[""] * len(sides), *(f"{x:.3f}" for x in overall)]]


def _intervals(results: dict[str, Any]) -> list[list[str]]:
    rows = [["Width of 90% intervals (coverage)", *next(iter(results.values()))]]
    for name, sides in results.items():
        if TABLES[name][2] == "regression":
            both = ((_mean(each, "width"), _mean(each, "coverage")) for each in sides.values())
            rows.append([name, *(f"{_number(width)} ({share:.1%})" for width, share in both)])
    return rows


def _by_size(sizes: dict[int, Any]) -> list[list[str]]:
    rows = [["NLL on Adult, by training rows", *(f"{size:,}" for size in sizes)]]
    for side in next(iter(sizes.values())):
        rows.append([side, *(f"{_mean(each[side], 'score'):.3f}" for each in sizes.values())])
    return rows


if __name__ == "__main__":
    main()
