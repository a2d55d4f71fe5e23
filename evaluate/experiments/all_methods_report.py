"""Times each method's prediction, and sets its quality against that."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import uqjax
from evaluate import hardware
from evaluate.benchmark.race import time_in_turns
from evaluate.experiments.report import Rows, cell, write_report
from evaluate.experiments.study import Outcome
from uqjax.machine import devices
from uqjax.plots._axes import axes, legend
from uqjax.runs.config import read_config
from uqjax.storage.formatting import FIGURE_NAMES
from uqjax.training.run_data import dataset_of

Figures = Mapping[str, Sequence[dict[str, Any]]]

_TIMED_CHUNKS = 4
_COLOURS = 10  # After so many methods, the marker changes too.


class Earlier(NamedTuple):
    """The rows of an earlier report: their figures, and their times in plain passes."""

    figures: Figures
    costs: Mapping[str, float]


def earlier_rows(output: Path, settings: dict[str, Any]) -> Earlier:
    """Reads the rows of the report in `output`. It refuses one that was made in another way."""
    if not (path := output / "results.json").exists():
        return Earlier({}, {})
    stored, here = json.loads(path.read_bytes()), json.loads(json.dumps(settings))
    # The deterministic entry holds the flags that all rows share.
    there, here = (
        s | {"entries": s["entries"]["deterministic"]} for s in (stored["settings"], here)
    )
    if changed := [name for name in here if there.get(name) != here[name]]:
        raise SystemExit(f"{path} was made with other {changed[0]}. Choose another --output.")
    return Earlier(stored["methods"], stored["timing"]["in_plain_passes"])


def write(
    output: Path,
    settings: dict[str, Any],
    outcomes: Mapping[str, Sequence[Outcome]],
    earlier: Earlier | None = None,
) -> None:
    figures, costs = (dict(earlier.figures), dict(earlier.costs)) if earlier else ({}, {})
    figures |= {name: [each.figures for each in seeds] for name, seeds in outcomes.items()}
    # A ratio to the plain pass that was timed with it holds from one run of this to the next.
    times = _milliseconds({name: seeds[0] for name, seeds in outcomes.items()})
    costs |= {name: time / times["deterministic"] for name, time in times.items()}
    timing: dict[str, Any] = {
        "in_plain_passes": costs,
        "plain_milliseconds": times["deterministic"],
    }
    timing["hardware"] = hardware.describe()
    panels = [partial(_against_cost, figures, costs, metric) for metric in ("error", "nll", "ece")]
    write_report(
        output,
        {"settings": settings, "methods": figures, "timing": timing},
        [_quality(figures, costs), _scaled(figures)],
        {"cost": [panels]},
    )


def _milliseconds(outcomes: Mapping[str, Outcome]) -> dict[str, float]:
    """The median time of `sample` for one test example."""
    config = read_config(next(iter(outcomes.values())).run)
    examples = _TIMED_CHUNKS * devices.examples_per_chunk(config.scaling.shape)
    inputs = np.asarray(dataset_of(config).require_test().inputs[:examples])

    def sampler(outcome: Outcome) -> Callable[[int], Any]:
        sample = partial(uqjax.sample, uqjax.load(outcome.run), inputs, **outcome.sampling)
        return lambda turn: jax.block_until_ready(sample(key=jax.random.key(turn)))

    times = time_in_turns({name: sampler(outcome) for name, outcome in outcomes.items()})
    return {name: 1e3 * float(np.median(each)) / len(inputs) for name, each in times.items()}


def _quality(figures: Figures, costs: Mapping[str, float]) -> Rows:
    columns = [n for n in ("error", "nll", "ece", "ood_auroc") if n in figures["deterministic"][0]]
    rows = [["Method", "Samples", "Time, in plain passes", *map(FIGURE_NAMES.__getitem__, columns)]]
    for name, seeds in figures.items():
        scores = (cell(column, seeds) for column in columns)
        rows.append([name, str(seeds[0]["num_samples"]), f"{costs[name]:.3g}", *scores])
    return rows


def _scaled(figures: Figures) -> Rows:
    return [["Method", "Temperature", "NLL after scaling", "ECE after scaling"]] + [
        [name, cell("temperature", seeds, 2), cell("scaled_nll", seeds), cell("scaled_ece", seeds)]
        for name, seeds in figures.items()
    ]


def _against_cost(figures: Figures, costs: Mapping[str, float], metric: str, ax: Any) -> None:
    ax, dots = axes(ax, "time, in plain passes", FIGURE_NAMES[metric]), {}
    for number, (name, seeds) in enumerate(figures.items()):
        marker = "os"[number // _COLOURS % 2]
        before = np.mean([each[metric] for each in seeds])
        (dots[name],) = ax.plot(costs[name], before, marker, markersize=8)
        if metric != "error":
            after = np.mean([each[f"scaled_{metric}"] for each in seeds])
            style = {"color": dots[name].get_color(), "markerfacecolor": "white", "markevery": [1]}
            ax.plot([costs[name]] * 2, [before, after], f"{marker}-", linewidth=0.8, **style)
    ax.set_xscale("log")
    if metric == "error":
        legend(ax, dots)
    else:
        ax.set_title("hollow: after temperature scaling", fontsize="medium")
