"""Scores a model under corruptions: our own, or those of a data set like CIFAR-10-C."""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from uqjax.core.sampling import Sampling
from uqjax.data.arrays import Split
from uqjax.data.examples import load_test_split
from uqjax.data.options import DataOptions
from uqjax.data.published.cifar_c import EXTRA
from uqjax.data.stored import Stored
from uqjax.ensemble import Ensemble
from uqjax.evaluation.batches import drawing_once
from uqjax.evaluation.maps import kept_targets
from uqjax.evaluation.scoring import Results, summarise, summarise_prediction
from uqjax.tasks.decisions import Decisions

# The name of a corruption, its severity, and the examples under it.
Corrupted = tuple[str, int, Split]


def is_corrupted(stored: Stored, reading: DataOptions) -> bool:
    """Whether every split is like `fog_3`, and the user picked none."""
    picked = (reading.test_split or "").partition("[")[0]
    return not picked and all(re.fullmatch(r"\w+_[1-5]", name) for name in stored.splits)


def stored_sets(ensemble: Ensemble, stored: Stored, reading: DataOptions) -> Iterator[Corrupted]:
    """Reads a data set that has a split for each corruption and severity."""
    # The four extra corruptions are meant for validation, and stay out of published means.
    for name in sorted(name for name in stored.splits if name[:-2] not in EXTRA) or stored.splits:
        split = dataclasses.replace(reading, test_split=name + (reading.test_split or ""))
        examples = load_test_split(stored, ensemble.scaling, ensemble.task.form, split)
        yield name[:-2], int(name[-1]), examples


def made_sets(ensemble: Ensemble, test: Split) -> Iterator[Corrupted]:
    """Corrupts the test inputs lazily. Inputs that cannot be corrupted are refused at once."""
    sets = ensemble.spec.kind.corrupted_sets(test.inputs)
    return ((name, severity, Split(inputs, test.targets)) for name, severity, inputs in sets)


def score_corruptions(
    ensemble: Ensemble, raw: Sampling, sets: Iterable[Corrupted], **batching: Any
) -> Results:
    """Scores each corrupted set, and averages the figures over all sets and for each severity."""
    table: dict[str, dict[str, Results]] = {}
    task, calibration, total = ensemble.task, ensemble.calibration, 0
    for corruption, severity, (inputs, targets) in sets:
        name, draw = f"{corruption}_{severity}", drawing_once(ensemble, inputs, **batching)
        targets = kept_targets(task, targets)
        scaling = Decisions(calibration.decisions.scaling)
        prediction = task.predict_in_blocks(draw(name, calibration.sampling), scaling)
        figures = summarise(task, draw(name, raw), targets)
        figures["calibrated"] = summarise_prediction(task, prediction, targets)
        table.setdefault(corruption, {})[str(severity)] = figures
        total += len(targets)

    def mean(*severities: str) -> Results:
        cells = [row[s] for row in table.values() for s in severities if s in row]
        return jax.tree.map(lambda *values: float(np.mean(values)), *cells)

    severities = sorted({severity for row in table.values() for severity in row})
    return (
        {"num_examples": total}
        | mean(*severities)
        | {"by_severity": {s: mean(s) for s in severities}, "by_corruption": table}
    )
