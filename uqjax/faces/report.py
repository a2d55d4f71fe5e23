"""The files of `uqjax verify --output`: every pair's decision, and the paper's three figures."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from uqjax import plots
from uqjax.errors import InputError
from uqjax.evaluation.scoring import Results
from uqjax.faces.verification import Verification
from uqjax.plots._axes import to_png
from uqjax.storage.buckets import make_folder
from uqjax.storage.files import PARTIAL, replacing, write_csv, write_json

_PAIRS, _RESULTS = "pairs.csv", "verification.json"
_FIGURES = ("scores.png", "attack.png", "morph.png")


def check_folder(folder: Path) -> None:
    ours = {_PAIRS, _RESULTS, *_FIGURES}
    others = (
        p
        for p in folder.glob("*")
        if p.name.removesuffix(PARTIAL) not in ours and not p.name.startswith(".")
    )
    is_ours = (folder / _RESULTS).exists() and not any(others)
    if folder.is_file() or (any(folder.glob("[!.]*")) and not is_ours):
        raise InputError(f"{folder} holds other files. Give a new or empty folder as output.")
    if any(parent.is_file() for parent in folder.parents):
        raise InputError(f"{folder} cannot be made, because part of its path is a file.")


def attack_plot(curves: Mapping[str, list[Results]]) -> Callable[..., Any]:
    """What draws the attack's curves, for models by name."""
    names = ("accuracy", "success_rate", "entropy")
    lines = {
        model: {n.replace("_", " "): np.array([point[n] for point in curve]) for n in names}
        for model, curve in curves.items()
    }
    factors = np.array([point["factor"] for point in next(iter(curves.values()))])
    return partial(plots.attack_curves, factors, lines)


def write_report(folder: Path, verification: Verification, model: str) -> None:
    results, example = verification.results, verification.morph_example
    make_folder(folder)
    write_json(folder / _RESULTS, results)
    write_csv(folder / _PAIRS, [verification.columns])
    drawn = (
        partial(plots.score_distributions, verification.distributions, results["threshold"]),
        attack_plot({model: results["attack"]}) if "attack" in results else None,
        partial(plots.image_row, example) if example else None,
    )
    for name, draw in zip(_FIGURES, drawn, strict=True):
        if draw:
            with replacing(folder / name) as file:
                file.write(to_png([draw]))
        else:  # An earlier report's figure would pass for this one's.
            (folder / name).unlink(missing_ok=True)
