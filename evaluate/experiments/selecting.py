"""How many labels `uqjax.select` saves, against picking at random and against two other rules.

Each curve starts from random labels, and trains the default model again after each round of
picks. A finished curve leaves a record in the output folder, so the same command again goes on.
"""

import argparse
import csv
import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image, ImageOps

import uqjax
from evaluate.experiments.flags import count
from evaluate.experiments.report import Rows, write_report
from uqjax.cli.compilation_cache import keeping_programs
from uqjax.data.builtin import digits
from uqjax.data.stored import fixed_shuffle
from uqjax.plots._axes import axes, legend
from uqjax.storage.files import write_json

# The shares of the final number of labels after each round.
SHARES = (0.25, 0.375, 0.5, 0.75, 1.0)
RANDOM, OURS = "random", "select"
Examples = tuple[np.ndarray, np.ndarray]


class Case(NamedTuple):
    """A pool with hidden labels. `options` are keywords of `uqjax.fit`."""

    pool: Examples
    validation: Examples
    test: Examples
    labels: int
    options: dict[str, Any]


def _random(model: Any, pool: Any, number: int, random: np.random.Generator) -> np.ndarray:
    return random.choice(len(pool), number, replace=False)


def _select(model: Any, pool: Any, number: int, random: np.random.Generator) -> np.ndarray:
    return uqjax.select(model, pool, number, progress=False)["name"].astype(int)


def _stochastic_bald(model: Any, pool: Any, number: int, random: np.random.Generator) -> np.ndarray:
    """Draws in proportion to the mutual information (Kirsch et al., 2023)."""
    information = _predicted(model, pool)["epistemic"]
    return np.argsort(-np.log(information + 1e-12) - random.gumbel(size=len(pool)))[:number]


def _badge(model: Any, pool: Any, number: int, random: np.random.Generator) -> np.ndarray:
    """Seeds k-means++ on the output layer's gradients (Ash et al., 2020)."""
    columns = _predicted(model, pool, probabilities=True)
    errors = np.stack([columns[f"p_{name}"] for name in model.classes], axis=1)
    errors[np.arange(len(pool)), errors.argmax(axis=1)] -= 1
    features = uqjax.features(model, pool, progress=False)
    # A gradient is the outer product of the two, so no gradient need be written out.
    norms = np.square(errors).sum(axis=1) * np.square(features).sum(axis=1)
    picks, nearest = [norms.argmax()], np.full(len(pool), np.inf)
    while len(picks) < number:
        products = (errors @ errors[picks[-1]]) * (features @ features[picks[-1]])
        nearest = np.minimum(nearest, (norms + norms[picks[-1]] - 2 * products).clip(1e-30))
        nearest[picks[-1]] = 0
        picks.append(random.choice(len(pool), p=nearest / nearest.sum()))
    return np.array(picks)


RULES = {RANDOM: _random, OURS: _select, "BADGE": _badge, "stochastic BALD": _stochastic_bald}
_predicted = functools.partial(uqjax.predict, feature_scores=False, progress=False)


def curves(case: Case, rules: Sequence[str], seed: int) -> dict[str, dict[str, list[float]]]:
    """Returns each rule's validation and test errors after each round. All share their start."""
    (inputs, labels), sizes = case.pool, [round(share * case.labels) for share in SHARES]

    def trained(rows: np.ndarray) -> Any:
        # Every label is trained on. The errors need no calibration.
        how: Any = {"validation_fraction": 0, "calibrate": False, "feature_scores": False}
        data, key = (inputs[rows], labels[rows]), jax.random.key(seed)
        return uqjax.fit(None, None, data, key=key, progress=False, **how, **case.options)

    def errors(model: Any) -> list[float]:
        splits = case.validation, case.test
        return [np.mean(_predicted(model, x)["class"] != y.astype(str)) for x, y in splits]

    start = np.random.default_rng(seed).choice(len(labels), sizes[0], replace=False)
    at_start, found = errors(first := trained(start)), {}
    for rule in rules:
        rows, model, each = start, first, [at_start]
        random = np.random.default_rng([seed, 1])
        for size in sizes[1:]:
            left = np.setdiff1d(np.arange(len(labels)), rows)
            rows = np.r_[rows, left[RULES[rule](model, inputs[left], size - len(rows), random)]]
            each.append(errors(model := trained(rows)))
        found[rule] = dict(zip(("validation", "test"), np.round(each, 5).T.tolist(), strict=True))
    return found


def _divided(examples: Examples, held: int) -> tuple[Examples, Examples]:
    order = fixed_shuffle(len(examples[1]))
    pool, validation = (tuple(x[rows] for x in examples) for rows in (order[held:], order[:held]))
    return pool, validation


def _digits() -> Case:
    data = digits()
    pool, validation = _divided((data["x_train"], data["y_train"]), 300)
    # With fixed moments, all sets of one size share their programs.
    options = {"input_mean": [0.3], "input_std": [0.38], "epochs": 60, "batch_size": 32}
    return Case(pool, validation, (data["x_test"], data["y_test"]), 256, options)


def _clinc150(folder: Path) -> Case:
    def read(split: str) -> Examples:
        with (folder / f"{split}.csv").open(encoding="utf-8", newline="") as file:
            texts, labels = zip(*[*csv.reader(file)][1:], strict=True)
        return np.array(texts, object), np.array(labels)

    options = {"init": "sentence-transformers/all-MiniLM-L6-v2"}
    return Case(read("train"), read("val"), read("test"), 2400, options)


def _flowers(folder: Path) -> Case:
    def read(split: str) -> Examples:
        files = sorted((folder / split).glob("*/*.jpg"))
        images = [ImageOps.fit(Image.open(file).convert("RGB"), (112, 112)) for file in files]
        return np.array(images), np.array([file.parent.name for file in files])

    options = {"init": "facebook/dinov2-small", "image_size": 112}
    return Case(*_divided(read("train"), 150), read("test"), 80, options)


def labels_to_match(errors: np.ndarray, goal: float) -> float | None:
    """Returns the share of the labels after the first round whose error is at most `goal`."""
    return next((share for share, x in zip(SHARES, errors, strict=True) if x <= goal), None)


def _errors(records: list[Any], rule: str, split: str) -> np.ndarray:
    return np.array([record[rule][split] for record in records if rule in record])


def _tables(records: dict[str, list[Any]]) -> list[Rows]:
    rivals = [["Validation error, mean of the rounds", *records]]
    for rule in RULES:
        # Only on the seeds that every rule has run.
        shared = [[x for x in each if len(x) == len(RULES)] for each in records.values()]
        means = (_errors(x, rule, "validation")[:, 1:].mean() if x else np.nan for x in shared)
        rivals.append([rule, *(f"{mean:.1%}" for mean in means)])
    saved = [["Test error", "Seeds", "Labels", "Random", "`select`", "Labels to match random"]]
    for name, each in records.items():
        random, ours = (_errors(each, rule, "test") for rule in (RANDOM, OURS))
        ends = (
            f"{x[:, -1].mean():.1%} ± {x[:, -1].std(ddof=len(x) > 1):.1%}" for x in (random, ours)
        )
        share = labels_to_match(ours.mean(axis=0), random[:, -1].mean())
        needed = "more" if share is None else f"{share:.1%}".replace(".0%", "%")
        saved.append([name, str(len(each)), f"{each[0][RANDOM]['labels']:,}", *ends, needed])
    return [saved, rivals]


def _draw(name: str, records: list[Any], ax: Any) -> None:
    ax, lines = axes(ax, "labels", "test error, %"), {}
    sizes = np.array(SHARES) * records[0][RANDOM]["labels"]
    for rule in (OURS, RANDOM):
        errors = 100 * _errors(records, rule, "test")
        mean, std = errors.mean(axis=0), errors.std(axis=0, ddof=len(errors) > 1)
        (lines[rule],) = ax.plot(sizes, mean, marker="o", markersize=4)
        ax.fill_between(sizes, mean - std, mean + std, alpha=0.15, linewidth=0)
    ax.axhline(mean[-1], color="0.5", linestyle="--", linewidth=1)
    legend(ax, lines).set_title(name)


def main(argv: Sequence[str] | None = None) -> None:
    prog = "python -m evaluate.experiments.selecting"
    parser = argparse.ArgumentParser(prog, description=__doc__)
    add = parser.add_argument
    add("--clinc150", type=Path, metavar="DIR", help="with train.csv, val.csv and test.csv")
    add("--flowers", type=Path, metavar="DIR", help="with the folders train and test")
    add("--seeds", type=count, default=5, metavar="N", help="by default 5")
    add(
        "--rival_seeds", type=count, default=2, metavar="N", help="of the other rules; by default 2"
    )
    add("--output", type=Path, default=Path("runs/selecting"), help="for records, tables and plot")
    flags = parser.parse_args(argv)
    cases: dict[str, Callable[[], Case]] = {}
    for name, read in ("clinc150", _clinc150), ("flowers", _flowers):
        if folder := getattr(flags, name):
            cases[name] = functools.cache(functools.partial(read, folder))
    cases["digits"] = _digits
    (flags.output / "records").mkdir(parents=True, exist_ok=True)

    def record(name: str, seed: int) -> Any:
        if not (path := flags.output / "records" / f"{name}-seed{seed}.json").exists():
            rules = list(RULES) if seed < flags.rival_seeds else [RANDOM, OURS]
            found = curves(case := cases[name](), rules, seed)
            write_json(path, {rule: x | {"labels": case.labels} for rule, x in found.items()})
        return json.loads(path.read_bytes())

    with keeping_programs():
        records = {name: [record(name, seed) for seed in range(flags.seeds)] for name in cases}
    panels = [functools.partial(_draw, name, each) for name, each in records.items()]
    write_report(flags.output, {"shares": SHARES}, _tables(records), {"curves": [panels]})


if __name__ == "__main__":
    main()
