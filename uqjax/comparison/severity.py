"""The comparison's picture of the scores against the severity of corruptions."""

import functools
from collections.abc import Callable
from typing import Any

from uqjax import plots
from uqjax.comparison.groups import Groups
from uqjax.comparison.tables import Comparison
from uqjax.errors import InputError
from uqjax.evaluation.scoring import UNDER_CORRUPTION
from uqjax.plots._axes import to_file

# Stored in a picture's metadata, to recognise it as an earlier output.
SUBJECT = "uqjax compare: scores against severity"


def severity_panels(groups: Groups) -> dict[str, Callable[..., Any]]:
    """Returns a drawing function for each score, of the rows that were scored under corruptions."""
    every = {name: [entry.results for entry in group] for name, group in groups.items()}
    results = {name: each for name, each in every.items() if all("corruptions" in x for x in each)}
    scores = next((each[0] for each in results.values()), {})
    names = (name for name in UNDER_CORRUPTION if name in scores)
    return {name: functools.partial(plots.severity_curve, results, name) for name in names}


def as_picture(form: str, comparison: Comparison) -> bytes:
    """Draws the panels side by side, as a `png` or a `pdf` file."""
    if not (panels := severity_panels(comparison.groups)):
        raise InputError("A picture needs runs, because predictions cannot be corrupted.")
    return to_file([list(panels.values())], (4, 3.4), format=form, metadata={"Subject": SUBJECT})
