"""`uqjax.label_issues`: the labelled rows, with the most suspect first."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from uqjax.core.rows import row_hashes
from uqjax.data.arrays import Split
from uqjax.data.examples import distinct_names, read_labelled
from uqjax.data.sources import open_data
from uqjax.data.splits import first_split, with_test_split
from uqjax.data.stored import Part
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.inference.calibrate import check_model
from uqjax.inputs.lazy import Inputs, subset
from uqjax.labelling import neighbours, suspicion
from uqjax.labelling.judging import together, unseen_log_probs
from uqjax.machine.progress import showing_progress
from uqjax.options import check_keywords, names_of
from uqjax.storage.text import TextFormat
from uqjax.tasks.base import Arrays
from uqjax.training.run_data import data_source, is_own_data

# The header of a file of these columns.
HEADER = r"name,label,suggestion,score\r?\n"
_OF_READING = ("target", "text", "data_dir", *names_of(TextFormat))


class Findings(NamedTuple):
    """The columns, the inputs of their first rows, and the two counts of `suspicion`."""

    columns: Arrays
    worst_inputs: Inputs
    num_wrong: int
    num_slips: int


def label_issues(ensemble: Ensemble, data: Any = None, **options: Any) -> Arrays:
    """Ranks labelled rows by how likely their labels are wrong.

    Each row is judged by a model that has not learned it. If `ensemble` has learned any, it is
    trained five more times, each without a fifth of its training rows.

    Args:
        ensemble: A classifier from `fit`, `calibrate` or `load`.
        data: Labelled data in any form that `fit` takes. By default it is the model's own.
        **options: `split`, by default all of a folder or table, and otherwise the training split.
            Also `target`, `text`, `data_dir` and `progress`.

    Returns:
        The columns `name`, `label`, `suggestion` and `score`, with the highest score first. The
        scores sum to the number of labels that the model clearly contradicts. Where the inputs do
        not settle the class, many of those are right.
    """
    check_keywords(options, ("split", "progress", *_OF_READING))
    check_model(ensemble, "label_issues")
    with showing_progress(options.get("progress", True)):
        return findings(ensemble, data, options).columns


def findings(model: Ensemble, data: Any, options: Mapping[str, Any], worst: int = 0) -> Findings:
    """Judges the labels, and keeps the inputs of so many `worst` rows."""
    if model.task.name != "classification":
        raise InputError(f"label_issues needs one class for each row, unlike {model.task.name}.")
    is_own = data is None or is_own_data(model.spec, data)
    part = _labelled_rows(model, data, options, is_own=is_own)
    given, hashes = Split(part.inputs, part.targets), row_hashes(part.inputs)
    place = {"moved_to": data if is_own else None, "data_dir": options.get("data_dir")}
    rows, log_probs = unseen_log_probs(model, given, hashes, **place)
    inputs, labels = given.take(rows) if len(rows) < len(hashes) else given
    count = suspicion.count_wrong(log_probs, labels)
    slips = min(suspicion.count_slips(log_probs, labels), count)
    if (vectors := neighbours.trunk_vectors(model, inputs)) is not None:
        groups = together(hashes, part.groups)[rows]
        log_probs += neighbours.log_weights(vectors, labels, log_probs.shape[1], groups)
    scores, classes = suspicion.scores(log_probs, labels, count), np.array(model.classes)
    order = np.argsort(-scores, kind="stable")
    columns = {
        "name": np.array(distinct_names(part), str)[rows],
        "label": classes[labels],
        "suggestion": classes[log_probs.argmax(axis=1)],
        "score": scores,
    }
    return Findings(
        {name: column[order] for name, column in columns.items()},
        subset(inputs, order[:worst]),
        count,
        slips,
    )


def _labelled_rows(model: Ensemble, data: Any, options: Mapping[str, Any], *, is_own: bool) -> Part:
    spec, split = model.spec, options.get("split")
    given = {name: x for name in _OF_READING if (x := options.get(name)) is not None}
    if is_own:
        reading = dataclasses.replace(spec.provenance.reading, **given)
    else:
        reading = spec.reading_of_new_data({"data_dir": spec.provenance.reading.data_dir} | given)
    reading = dataclasses.replace(reading, target=reading.target or spec.scaling.target)
    source = data_source(spec) if data is None else data
    stored = open_data(source, reading, pair_is="train", task=spec.task.name, like=spec.scaling)
    default = first_split(stored, "all", "train", "test", "validation") or "train"
    split = split or (reading.train_split if default == "train" else None)
    if is_own and split:
        stored = with_test_split(stored, reading, spec.task.name)
    return read_labelled(stored, split, default, spec.scaling, spec.task.form, reading)
