"""Predictions in a table: a `label` column, and one column for each class."""

import dataclasses
import logging
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from uqjax.errors import InputError
from uqjax.evaluation.score_columns import (
    LABEL,
    MANY_ROWS,
    family_of,
    is_confidence,
    key_of,
    predicted_column,
    truth_column,
)
from uqjax.options import option
from uqjax.storage.text import TextFormat, folded, whole_number_text

if TYPE_CHECKING:
    from uqjax.storage.table import Table

log = logging.getLogger(__name__)

_CONFIDENCE = "confidence"
# Names that say which of two classes is class 1.
_AS_NUMBER = dict.fromkeys(("0", "false", "no", "neg", "negative"), 0)
_AS_NUMBER |= dict.fromkeys(("1", "true", "yes", "pos", "positive"), 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScoreFormat(TextFormat):
    """How to read a table of predictions."""

    from_logits: bool = False
    columns: tuple[str, ...] | None = option(
        None, "a table's columns of class scores, where it has other numbers too"
    )
    truth: str | None = option(None, "the column of true labels; by default label or true_label")
    confidence: str | None = option(
        None, "the column with the probability of the predicted label, in a table of such labels"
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
    """Reads a table that has either a score for each class, or a predicted label's confidence."""
    from uqjax.storage.table_sources import read_table  # It loads pyarrow.

    if form.header is False:
        raise InputError("A table of predictions needs a header, with a column named 'label'.")
    table = read_table(path, [form.truth] if form.truth else LABEL, form)
    truth = table.column(form.truth) if form.truth else truth_column(table)
    texts, codes = table.texts(truth)
    labels = list(map(key_of, texts))
    candidates = [i for i in range(len(table.names)) if i != truth]
    predicted = predicted_column(table, candidates, set(labels))
    # Other columns of labels are no scores, whatever numbers they hold.
    candidates = [i for i in candidates if i != predicted and folded(table.names[i]) not in LABEL]
    if form.confidence:
        if predicted is None:
            raise InputError(f"{path} needs a column of predicted labels, such as pred_label.")
        return _top_labels(table, truth, predicted, table.column(form.confidence))
    confidences = [i for i in candidates if folded(table.names[i]) == _CONFIDENCE]
    if predicted is not None and confidences and not form.columns:
        candidates.remove(confidences[0])
        headers = {i: table.names[i] for i in candidates}
        if not (
            family_of(headers, set(labels)) or set(labels) & set(map(key_of, headers.values()))
        ):
            return _top_labels(table, truth, predicted, confidences[0])

    named = _class_columns(table, candidates, set(labels), form)
    if len(named) == 1 and not (form.columns or form.from_logits):
        (lone,) = named
        if is_confidence(table, predicted, lone):
            return _top_labels(table, truth, predicted, lone)  # type: ignore[arg-type]
    log.info("The classes are the columns %s.", ", ".join(table.names[i] for i in [*named][:20]))
    values = np.empty((len(table.rows), len(named)), order="F")
    for place, column in enumerate(named):
        values[:, place] = table.numbers(column)
    classes = tuple(named.values())
    if not form.columns:
        _check_columns(path, classes, values, set(labels))
        if form.from_logits and classes == tuple(table.names[column] for column in named):
            _check_logit_columns(path, classes, set(labels))
    # Each label is now matched with a column: as yes or no, by name, or else by position.
    keys, both = list(map(key_of, classes)), None
    if len(keys) == 1:
        classes, positions = ("0", "1"), _AS_NUMBER
        if predicted is not None and not set(labels) <= positions.keys():
            # The label that is predicted at the highest score is the one that it scores.
            top = key_of(table.cell(predicted, values.argmax()))
            positions = {label: int(label == top) for label in labels if len(labels) == 2}
    elif (both := _two_classes(classes, labels)) is not None:
        positions = both
    elif any(label in keys for label in labels):
        positions = {key: i for i, key in enumerate(keys)} | {c: i for i, c in enumerate(classes)}
        labels = [text if text in classes else key for text, key in zip(texts, labels, strict=True)]
        is_ambiguous = len(set(keys)) < len(keys) and not set(texts) <= set(classes)
        if is_ambiguous or len(set(classes)) < len(classes):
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
            f"In {table.place(row)}, the label {table.cell(truth, row)!r} is none "
            f"of {', '.join(list(positions)[:12])}. Labels are column names or count from 0."
        )
    if len(keys) == 2 and not (form.columns or set(labels) & set(keys) or both):
        _check_order(table, named, values, numbers)
    return ClassColumns(table, values, numbers, classes)


def _two_classes(classes: tuple[str, ...], labels: list[str]) -> dict[str, int] | None:
    """Matches labels like 1 and 0 with columns like True and False, or p_yes and p_no."""
    last_words = (re.findall(r"[a-z]+|\d+", key_of(name))[-1:] or [""] for name in classes)
    meanings = [_AS_NUMBER.get(word) for (word,) in last_words]
    if set(meanings) != {0, 1} or len(classes) != 2 or not set(labels) <= _AS_NUMBER.keys():
        return None
    return {label: meanings.index(_AS_NUMBER[label]) for label in labels}


def _check_order(
    table: "Table", named: dict[int, str], values: np.ndarray, labels: np.ndarray
) -> None:
    """Refuses two columns that are far better than chance only when taken the other way round."""
    wrong, count = (values.argmax(axis=1) != labels).sum(), len(labels)
    if count >= MANY_ROWS and wrong > count / 2 + 1.5 * count**0.5:
        first, second = (table.names[column] for column in named)
        raise InputError(
            f"If label 0 in {table.source} is {first!r}, {wrong / count:.0%} of the predictions "
            f"are wrong, so it may be {second!r}. Give the columns in the labels' order: "
            f"--columns {first} {second}, or --columns {second} {first}."
        )


def _top_labels(table: "Table", truth: int, predicted: int, score: int) -> TopLabels:
    (truths, rows), (answers, answer_rows) = map(table.texts, (truth, predicted))
    # Names become numbers, since an array of texts pads every row to the longest.
    numbers: dict[str, int] = {"": 0}
    for text in map(whole_number_text, truths):
        numbers.setdefault(text, len(numbers))

    def loosely(text: str) -> str:
        return str(_AS_NUMBER.get(key_of(text), key_of(text)))

    # A predicted label matches the true one of the same spelling, or else loosely, as yes does 1.
    alike = {loosely(text): number for text, number in numbers.items()}
    labels = np.array([numbers[whole_number_text(text)] for text in truths])[rows]
    found = [numbers.get(whole_number_text(x), alike.get(loosely(x), -1)) for x in answers]
    guesses, confidence = np.array(found)[answer_rows], table.numbers(score)
    log.info("The column %s is the probability of the predicted label.", table.names[score])
    # NA is a class only if it is predicted too.
    is_predicted = np.isin(labels, guesses)
    unknown = table.is_missing(truth) & ~is_predicted | (guesses == numbers[""])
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
        return family if len(family := family_of(headers, labels)) == len(headers) else headers
    headers = {i: table.names[i] for i in columns if _may_be_class(table, i, labels)}
    if not headers:
        raise InputError(f"{table.source} has no column of numbers besides label.")
    family = family_of(headers, labels)
    named = family or headers
    for column in columns:
        if column not in named and not table.is_index(column):
            message = f"Passing over the column {table.names[column]!r} of {table.source}."
            warnings.warn(message, stacklevel=2)
    return named


def _may_be_class(table: "Table", column: int, labels: set[str]) -> bool:
    if (name := table.names[column]) and key_of(name) in labels:
        return True
    counts_rows = table.is_index(column) or table.serial_start(column) in (0, 1)
    return not counts_rows and bool(table.is_number(column).any())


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
        if is_whole and np.ptp(column) > 1 and key_of(name) not in labels:
            raise InputError(
                f"The column {name!r} of {path} holds whole numbers, unlike the others, so "
                "it is probably no class. List the columns of the classes as --columns."
            )


def _check_logit_columns(path: Path, classes: tuple[str, ...], labels: set[str]) -> None:
    """Refuses a column that no label names. Unlike probabilities, logits have no sum to check."""
    keys = list(map(key_of, classes))
    names = keys if labels & set(keys) else map(str, range(len(keys)))
    unused = [name for name, label in zip(classes, names, strict=True) if label not in labels]
    if unused and len(classes) > 2 and not all(map(str.isdecimal, classes)):
        raise InputError(
            f"No label in {path} stands for {', '.join(unused[:5])}, so each could be a class "
            "without examples, or no class at all. List the columns of the classes as --columns."
        )
