"""Tells the columns of a table of predictions apart: the truth, the predicted label, the scores."""

import re
from typing import TYPE_CHECKING

import numpy as np

from uqjax.errors import InputError
from uqjax.inputs.table import words_of
from uqjax.storage.text import folded, whole_number_text

if TYPE_CHECKING:
    from uqjax.storage.table import Table

LABEL = ("label", "true_label", "y_true")
# From this many rows on, a pattern in the scores is no accident.
MANY_ROWS = 20
_TRUE_WORDS = {"true", "truth", "actual", "target", "gt", "gold", "y"}
_PREDICTED_WORDS = ("pred", "guess", "hat", "yhat")


def key_of(label: str) -> str:
    """Normalises a label or a header for loose matching, so that `Cat` is `cat` and `01` is `1`."""
    text = whole_number_text(folded(label))
    return str(int(text)) if re.fullmatch(r"[+-]?\d{1,18}", text) else text


def family_of(headers: dict[int, str], labels: set[str]) -> dict[int, str]:
    """Finds the classes in columns of one pattern, such as `2`, `prob_cat`, `p0` or `P(0)`."""
    families: dict[tuple[str, str], dict[int, str]] = {}
    for column, header in headers.items():
        if match := re.fullmatch(r"(\D*)(\d+)(\D*)|(.*?[_ .:])(.+)()", header):
            prefix, name, suffix = (part for part in match.groups() if part is not None)
            families.setdefault((prefix.lower(), suffix.lower()), {})[column] = name
    by_name = labels & set(map(key_of, headers.values()))
    several = [
        f for form, f in families.items() if len(f) > 1 and (form == ("", "") or not by_name)
    ]
    fitting = [family for family in several if labels <= set(map(key_of, family.values()))]
    return fitting[0] if len(fitting) == 1 else {}


def truth_column(table: "Table") -> int:
    """Finds the true labels. Beside a column like `actual`, `label` may be the predicted ones."""
    found = [i for i, name in enumerate(table.names) if folded(name) in LABEL]
    goal = table.column(table.names[found[0]] if found else "label")
    if len(found) == 1 and folded(table.names[goal]) == "label":
        labels = set(map(key_of, table.texts(goal)[0]))
        for column, name in enumerate(table.names):
            is_named_so = _TRUE_WORDS & set(words_of(name)) and not _is_prediction(name)
            is_class = key_of(name) in labels or "false" in words_of(" ".join(table.names))
            if is_named_so and not is_class and _holds_labels(table, column, labels):
                found.append(column)
    if len(found) > 1:
        first, second = sorted((table.names[column] for column in found[:2]), key=len)
        raise InputError(
            f"{table.source} has both {first} and {second}, and either could be the truth. "
            f"Say which: --truth={first} or --truth={second}."
        )
    return goal


def _is_prediction(name: str) -> bool:
    return any(word.startswith(_PREDICTED_WORDS) for word in words_of(name))


def _holds_labels(table: "Table", column: int, labels: set[str]) -> bool:
    """Whether a column has text, whole numbers or the true labels, as opposed to scores."""
    own = {key_of(table.cell(column, row)) for row in range(min(len(table.rows), 200))}
    return not any(re.fullmatch(r"-?\d*[.,]\d+(e.*)?%?|.*\de-\d+", x) for x in own - labels)


def predicted_column(table: "Table", columns: list[int], labels: set[str]) -> int | None:
    """Finds the predicted labels. Columns like pred_0 and pred_1 are the scores of classes."""
    named = {i: table.names[i] for i in columns if _is_prediction(table.names[i])}
    classes = family_of(named, labels)
    others = [i for i in columns if folded(table.names[i]) == "label"]
    found = (
        i for i in [*named, *others] if i not in classes and key_of(table.names[i]) not in labels
    )
    return next((column for column in found if _holds_labels(table, column, labels)), None)


def is_confidence(table: "Table", predicted: int | None, column: int) -> bool:
    """Whether a lone score is the probability of the predicted label, and not that of class 1."""
    scores, name = table.numbers(column), table.names[column]
    # Of two classes, the predicted one has at least half of the probability.
    may_be_top, may_be_class = scores.min() >= 0.5, True
    if predicted is None:
        if not may_be_top or len(scores) < MANY_ROWS:
            return False
        raise InputError(
            f"Every {name!r} in {table.source} is at least 0.5. If it is the probability of class "
            f"1, give --columns={name}. If label is the predicted label, and this is its "
            "probability, add the true labels as true_label."
        )
    texts, codes = table.texts(predicted)
    if len(texts) > 2:
        return True
    if len(texts) == 2:  # The probability of one class would part the two predictions.
        low, high = sorted((scores[codes == code] for code in range(2)), key=np.mean)
        may_be_class = low.max() <= high.min()
    if may_be_top != may_be_class:
        return bool(may_be_top)
    raise InputError(
        f"{name!r} in {table.source} could be the probability of the predicted label, or that of "
        f"class 1. For the first give --confidence={name}, and for the second --columns={name}."
    )
