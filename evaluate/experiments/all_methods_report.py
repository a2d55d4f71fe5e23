"""Times each method's prediction, and sets its quality against that."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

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


def write(
    output: Path, settings: dict[str, Any], outcomes: Mapping[str, Sequence[Outcome]]
) -> None:
    figures = {name: [each.figures for each in seeds] for name, seeds in outcomes.items()}
    costs = _milliseconds({name: seeds[0] for name, seeds in outcomes.items()})
    timing = {"milliseconds_per_example": costs, "hardware": hardware.describe()}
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
        names = ("num_samples", "sampling_rate")
        options: dict[str, Any] = {name: outcome.figures.get(name) for name in names}
        sample = partial(uqjax.sample, uqjax.load(outcome.run), inputs, **options)
        return lambda turn: jax.block_until_ready(sample(key=jax.random.key(turn)))

    times = time_in_turns({name: sampler(outcome) for name, outcome in outcomes.items()})
    return {name: 1e3 * float(np.median(each)) / len(inputs) for name, each in times.items()}


def _quality(figures: Figures, costs: Mapping[str, float]) -> Rows:
    columns = [n for n in ("error", "nll", "ece", "ood_auroc") if n in figures["deterministic"][0]]
    rows = [["Method", "Samples", "ms an example", *map(FIGURE_NAMES.__getitem__, columns)]]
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
    ax, dots = axes(ax, "milliseconds for one example", FIGURE_NAMES[metric]), {}
    for name, seeds in figures.items():
        before = np.mean([each[metric] for each in seeds])
        (dots[name],) = ax.plot(costs[name], before, "o", markersize=8)
        if metric != "error":
            after = np.mean([each[f"scaled_{metric}"] for each in seeds])
            style = {"color": dots[name].get_color(), "markerfacecolor": "white", "markevery": [1]}
            ax.plot([costs[name]] * 2, [before, after], "o-", linewidth=0.8, **style)
    ax.set_xscale("log")
    if metric == "error":
        legend(ax, dots)
    else:
        ax.set_title("hollow: after temperature scaling", fontsize="medium")
