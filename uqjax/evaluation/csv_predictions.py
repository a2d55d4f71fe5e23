"""Predictions in a table: a `label` column, and one column for each class."""

import dataclasses
import logging
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from uqjax.errors import InputError
from uqjax.options import option
from uqjax.storage.text import TextFormat, folded, whole_number_text

if TYPE_CHECKING:
    from uqjax.storage.table import Table

log = logging.getLogger(__name__)

_LABEL = ("label", "true_label", "y_true")
_PREDICTED = ("pred_label", "predicted_label", "y_pred", "prediction", "predicted", "pred")
_CONFIDENCE = "confidence"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScoreFormat(TextFormat):
    """How to read a table of predictions."""

    from_logits: bool = False
    columns: tuple[str, ...] | None = option(
        None, "a table's columns of class scores, where it has other numbers too"
    )


class TopLabels(NamedTuple):
    """Predictions that have only their confidence `[N]`, and whether each was right."""

    confidence: np.ndarray
    correct: np.ndarray


class ClassColumns(NamedTuple):
    """A table's scores `[N, C]`, its labels as column numbers, and the names of the classes."""

    table: "Table"
    values: np.ndarray
    labels: np.ndarray
    classes: tuple[str, ...]


def read_csv_predictions(path: Path, form: ScoreFormat) -> ClassColumns | TopLabels:
    from uqjax.storage.table_sources import read_table  # It loads pyarrow.

    if form.header is False:
        raise InputError("A table of predictions needs a header, with a column named 'label'.")
    table = read_table(path, _LABEL, form)
    names = list(map(folded, table.names))
    truths = [name for name in _LABEL if name in names] or ["label"]
    if len(truths) > 1:
        raise InputError(
            f"{path} has both {' and '.join(truths)}. Rename the one that is not the truth."
        )
    goal = table.column(truths[0])
    texts, codes = table.texts(goal)
    labels = list(map(_key, texts))
    candidates = [i for i in range(len(names)) if i != goal]
    predicted = next((name for name in _PREDICTED if name in names), None)
    if predicted and _CONFIDENCE in names and not form.columns:
        candidates = [i for i in candidates if names[i] not in (predicted, _CONFIDENCE)]
        headers = {i: table.names[i] for i in candidates}
        if not (_family(headers, set(labels)) or set(labels) & set(map(_key, headers.values()))):
            return _top_labels(table, goal, table.column(predicted))

    named = _class_columns(table, candidates, set(labels), form)
    log.info("The classes are the columns %s.", ", ".join(table.names[i] for i in [*named][:20]))
    values = np.empty((len(table.rows), len(named)), order="F")
    for place, column in enumerate(named):
        values[:, place] = table.numbers(column)
    classes = tuple(named.values())
    if not form.columns:
        _check_columns(path, classes, values, set(labels))
        if form.from_logits and classes == tuple(table.names[column] for column in named):
            _check_logit_columns(path, classes, set(labels))
    keys = list(map(_key, classes))
    if len(keys) == 1:
        classes, positions = ("0", "1"), {"0": 0, "1": 1, "false": 0, "true": 1}
    elif any(label in keys for label in labels):
        positions = {key: i for i, key in enumerate(keys)} | {c: i for i, c in enumerate(classes)}
        labels = [text if text in classes else key for text, key in zip(texts, labels, strict=True)]
        if (len(set(keys)) < len(keys) and not set(texts) <= set(classes)) or len(
            set(classes)
        ) < len(keys):
            twice = next(key for key in keys if keys.count(key) > 1)
            raise InputError(f"{path} has two columns named {twice!r}. Rename or remove one.")
    else:
        positions = {str(i): i for i in range(len(keys))}
        for column in named:
            table.column(table.names[column])  # This refuses two columns of one name.
        if "1" in labels and "0" not in labels:
            warnings.warn(f"No label in {path} is 0, yet they count columns from 0.", stacklevel=2)
    numbers = np.array([positions.get(label, -1) for label in labels])[codes]
    if numbers.min() < 0:
        row = numbers.argmin()
        raise InputError(
            f"In {table.place(row)}, the label {table.cell(goal, row)!r} is none "
            f"of {', '.join(list(positions)[:12])}. Labels are column names or count from 0."
        )
    return ClassColumns(table, values, numbers, classes)


def _key(label: str) -> str:
    """Returns a label as it is matched with a column that does not have its very text."""
    is_whole = re.fullmatch(r"[+-]?\d{1,18}", text := whole_number_text(folded(label)))
    return str(int(text)) if is_whole else text


def _top_labels(table: "Table", goal: int, predicted: int) -> TopLabels:
    texts, codes = zip(*map(table.texts, (goal, predicted)), strict=True)
    # Names become numbers, since an array of texts pads every row to the longest.
    numbers: dict[str, int] = {"": 0}
    labels, guesses = (
        np.array([numbers.setdefault(whole_number_text(text), len(numbers)) for text in own])[rows]
        for own, rows in zip(texts, codes, strict=True)
    )
    confidence = table.numbers(table.column(_CONFIDENCE))
    # NA is a class only if it is predicted too.
    is_predicted = np.isin(labels, guesses)
    unknown = table.is_missing(goal) & ~is_predicted | (guesses == numbers[""])
    if not (valid := (confidence >= 0.001) & (confidence <= 1) & ~unknown).all():
        raise InputError(
            f"In {table.place(valid.argmin())}, give both labels and a confidence from 0.001 to 1."
        )
    if not is_predicted.any() and len(labels) > 10:
        raise InputError(
            f"No predicted label in {table.source} is among the true ones. Spell both alike."
        )
    return TopLabels(confidence, guesses == labels)


def _class_columns(
    table: "Table", columns: list[int], labels: set[str], form: ScoreFormat
) -> dict[int, str]:
    """Maps each column of scores to the name of its class."""
    if form.columns:
        headers = {table.column(name): name for name in form.columns}
        return family if len(family := _family(headers, labels)) == len(headers) else headers
    headers = {i: table.names[i] for i in columns if _may_be_class(table, i, labels)}
    if not headers:
        raise InputError(f"{table.source} has no column of numbers besides label.")
    family = _family(headers, labels)
    named = family or headers
    for column in columns:
        if column not in named and not table.is_index(column):
            message = f"Passing over the column {table.names[column]!r} of {table.source}."
            warnings.warn(message, stacklevel=2)
    return named


def _may_be_class(table: "Table", column: int, labels: set[str]) -> bool:
    if (name := table.names[column]) and _key(name) in labels:
        return True
    counts_rows = table.is_index(column) or table.serial_start(column) in (0, 1)
    return not counts_rows and bool(table.is_number(column).any())


def _family(headers: dict[int, str], labels: set[str]) -> dict[int, str]:
    """Finds the classes in columns of one pattern, such as `2`, `prob_cat`, `p0` or `P(0)`."""
    families: dict[tuple[str, str], dict[int, str]] = {}
    for column, header in headers.items():
        if match := re.fullmatch(r"(\D*)(\d+)(\D*)|(.*?[_ .:])(.+)()", header):
            prefix, name, suffix = (part for part in match.groups() if part is not None)
            families.setdefault((prefix.lower(), suffix.lower()), {})[column] = name
    by_name = labels & set(map(_key, headers.values()))
    several = [
        f for form, f in families.items() if len(f) > 1 and (form == ("", "") or not by_name)
    ]
    fitting = [family for family in several if labels <= set(map(_key, family.values()))]
    return fitting[0] if len(fitting) == 1 else {}


def _check_columns(
    path: Path, classes: tuple[str, ...], values: np.ndarray, labels: set[str]
) -> None:
    if len(classes) == 1 and re.fullmatch(r"\D*0\D*", classes[0]):
        raise InputError(
            f"A lone column is read as class 1, but that of {path} is named {classes[0]!r}. "
            "Add the other class's column, or rename it."
        )
    whole = [(column == np.round(column)).all() for column in values.T]
    if all(whole):
        return
    for name, column, is_whole in zip(classes, values.T, whole, strict=True):
        if is_whole and np.ptp(column) > 1 and _key(name) not in labels:
            raise InputError(
                f"The column {name!r} of {path} holds whole numbers, unlike the others, so "
                "it is probably no class. List the columns of the classes as --columns."
            )


def _check_logit_columns(path: Path, classes: tuple[str, ...], labels: set[str]) -> None:
    """Refuses a column that no label names. Unlike probabilities, logits have no sum to check."""
    keys = list(map(_key, classes))
    names = keys if labels & set(keys) else map(str, range(len(keys)))
    unused = [name for name, label in zip(classes, names, strict=True) if label not in labels]
    if unused and len(classes) > 2 and not all(map(str.isdecimal, classes)):
        raise InputError(
            f"No label in {path} stands for {', '.join(unused[:5])}, so each could be a class "
            "without examples, or no class at all. List the columns of the classes as --columns."
        )
