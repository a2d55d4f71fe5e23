"""Figure 3 of the sub-ensembles paper: a noisy sine, inside and outside its training range."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import uqjax
from evaluate import hardware
from evaluate.experiments.commands import run
from evaluate.experiments.flags import Parser
from evaluate.experiments.report import Draw, cell, titled, write_report
from uqjax import metrics, plots
from uqjax.data.builtin import toy, toy_noise
from uqjax.machine.stacking import take

# The counts of members to show, and the epochs.
SIZES = {"full": ((1, 5, 15), 100), "reduced": ((1, 5), 20)}
_MODELS: dict[str, dict[str, Any]] = {
    "deep ensemble": {"method": "deep_ensemble"},
    "SE-2": {"method": "sub_ensemble", "head_depth": 2, "warm_heads": False},
    "SE-1": {"method": "sub_ensemble", "head_depth": 1, "warm_heads": False},
}
_COLUMNS = {
    "nll_inside": "NLL inside",
    "nll_outside": "NLL outside",
    "noise_error": "Relative error of the noise",
    "epistemic_std_inside": "Epistemic std inside",
    "epistemic_std_outside": "Epistemic std outside",
}
_X = np.linspace(-2 * np.pi, 2 * np.pi, 1000)
_Y = np.random.RandomState(1).normal(np.sin(_X), toy_noise(_X))[:, None]


def main(argv: Sequence[str] | None = None) -> None:
    flags, training = Parser(
        "toy", __doc__, fixed=["dataset", "method", "num_members", "head_depth"]
    ).parse(argv)
    counts, epochs = SIZES[flags.size]
    training = [f"--epochs={epochs}", f"--num_members={counts[-1]}", *training]
    rows, grid = [["Model", "M", *_COLUMNS.values()]], []
    results: dict[str, Any] = {}
    for name in _MODELS:
        seeds = [_samples(flags.workdir, name, seed, training) for seed in range(flags.seeds)]
        results[name] = {m: [_figures(take(each, slice(m))) for each in seeds] for m in counts}
        for members, figures in results[name].items():
            rows.append([name, str(members), *(cell(column, figures, 3) for column in _COLUMNS)])
        grid.append([titled(f"{name}, M = {m}", _bands(take(seeds[0], slice(m)))) for m in counts])
    settings = {"size": flags.size, "training": training, "hardware": hardware.describe()}
    write_report(flags.output, {"settings": settings, "methods": results}, [rows], {"bands": grid})


def _samples(workdir: Path, name: str, seed: int, training: list[str]) -> metrics.Gaussian:
    folder = workdir / f"{name.lower().replace(' ', '_')}-seed{seed}"
    run("train", *training, dataset="toy", seed=seed, workdir=folder, **_MODELS[name])
    return jax.device_get(uqjax.sample(uqjax.load(folder), _X, key=jax.random.key(0)))


def _figures(samples: metrics.Gaussian) -> dict[str, float]:
    """The NLL is the paper's, of one Gaussian with the mixture's moments."""
    inside = np.abs(_X) <= np.pi
    figures: dict[str, Any] = {}
    epistemic = np.sqrt(metrics.epistemic_variance(samples))
    for place, rows in (("inside", inside), ("outside", ~inside)):
        nll = metrics.gaussian_nll(metrics.mixture_moments(samples), _Y, where=rows)
        figures |= {f"nll_{place}": nll, f"epistemic_std_{place}": epistemic[rows].mean()}
    noise = np.sqrt(metrics.aleatoric_variance(samples)).ravel() / toy_noise(_X)
    figures["noise_error"] = np.median(np.abs(noise - 1)[inside])
    return {name: float(value) for name, value in figures.items()}


def _bands(samples: metrics.Gaussian) -> Draw:
    data = toy()
    bands = partial(plots.regression_bands, _X, samples, data=(data["x_test"], data["y_test"]))

    def draw(ax: Any) -> Any:
        bands(ax=ax).plot(_X, np.sin(_X), "k:", linewidth=1)
        ax.set_ylim(-3, 3)
        return ax

    return draw


if __name__ == "__main__":
    main()
