"""Scores on a data set like CIFAR-10-C, which has a split for each corruption and severity."""

import dataclasses
import re
from typing import Any

import jax
import numpy as np

from uqjax.core.sampling import Sampling
from uqjax.data.examples import load_test_split
from uqjax.data.published.cifar_c import EXTRA
from uqjax.data.reading import Reading
from uqjax.data.stored import Stored
from uqjax.ensemble import Ensemble
from uqjax.evaluation.batches import drawing_once
from uqjax.evaluation.scoring import Results, summarise, summarise_prediction
from uqjax.tasks.decisions import Decisions


def is_corrupted(stored: Stored, reading: Reading) -> bool:
    """Whether every split is like `fog_3`, and the user picked none."""
    picked = (reading.test_split or "").partition("[")[0]
    return not picked and all(re.fullmatch(r"\w+_[1-5]", name) for name in stored.splits)


def score_corruptions(
    ensemble: Ensemble, raw: Sampling, stored: Stored, reading: Reading, **batching: Any
) -> Results:
    """Means over all splits, then over those of each severity, then each split's own figures."""
    table: dict[str, dict[str, Results]] = {}
    task, calibration, total = ensemble.task, ensemble.calibration, 0
    # The four extra corruptions are meant for validation, and stay out of published means.
    for name in sorted(name for name in stored.splits if name[:-2] not in EXTRA) or stored.splits:
        split = dataclasses.replace(reading, test_split=name + (reading.test_split or ""))
        inputs, targets = load_test_split(stored, ensemble.scaling, ensemble.classes, split)
        corruption, _, severity = name.rpartition("_")
        draw = drawing_once(ensemble, inputs, **batching)
        scaling = Decisions(calibration.decisions.scaling)
        prediction = task.predict_in_blocks(draw(name, calibration.sampling), scaling)
        figures = summarise(task, draw(name, raw), targets)
        figures["calibrated"] = summarise_prediction(task, prediction, targets)
        table.setdefault(corruption, {})[severity] = figures
        total += len(targets)

    def mean(*severities: str) -> Results:
        cells = [row[s] for row in table.values() for s in severities if s in row]
        return jax.tree.map(lambda *values: float(np.mean(values)), *cells)

    severities = sorted({severity for row in table.values() for severity in row})
    return (
        {"num_examples": total}
        | mean(*severities)
        | {"by_severity": {s: mean(s) for s in severities}, "by_corruption": table}
        | ({"decisions": calibration.decisions.entries} if calibration.decisions else {})
    )
