"""The files of `uqjax verify --output`: every pair's decision, and the paper's three figures."""

from collections.abc import Callable, Iterable, Mapping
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
from uqjax.storage.files import replacing, write_csv, write_json
from uqjax.storage.outputs import begins_like, check_output

_PAIRS, _RESULTS = "pairs.csv", "verification.json"
_FIGURES = ("scores.png", "attack.png", "morph.png")
_IS_RESULTS = begins_like(r'(?s)\{\n  "(eer|threshold)": .*"entropy": ')
_IS_PAIRS = begins_like(r"left,right,(genuine,)?accepted,score,accepted_fraction,entropy\r?\n")


def check_folder(folder: Path, inputs: Iterable[Any], overwrite: bool) -> None:
    """Refuses a folder in which a report would replace an input, or a file of the user's."""
    if any(each.is_file() for each in (folder, *folder.parents)):
        raise InputError(f"{folder} cannot be made, because part of its path is a file.")
    if not folder.exists():
        return
    has_report = (folder / _RESULTS).exists() and _IS_RESULTS(folder / _RESULTS)
    tests = {_RESULTS: _IS_RESULTS, _PAIRS: _IS_PAIRS}
    tests |= dict.fromkeys(_FIGURES, lambda _: has_report)
    for name, is_ours in tests.items():
        check_output(folder / name, is_ours, inputs, overwrite)


def attack_plot(curves: Mapping[str, list[Results]]) -> Callable[..., Any]:
    """Returns a function that draws the attack's curves for each named model."""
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
