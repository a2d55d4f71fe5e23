"""A table as a data set: one column is the target, and the others are features."""

import collections
import contextlib
import dataclasses
import itertools
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from uqjax.data.arrays import TaskName, is_frame
from uqjax.data.reading import Reading, no_target
from uqjax.data.stored import Part, Stored, in_one_piece
from uqjax.errors import InputError
from uqjax.inputs.layout import WAS_MISSING, Feature, Layout
from uqjax.storage.delimited import first_row_is_data
from uqjax.storage.table import MISSING, Table, frame_table, read_table
from uqjax.storage.text import folded, whole_number_text

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_CATEGORIES = 100
# A cell like $5 or 3+ is meant as a number, though it cannot be read as one. A date is not.
_AMOUNT = re.compile(r"(?!\d+\.\d\d?\.)\W{0,2}\d[\d.,'\s]*\W{0,2}")
_RANGE = re.compile(r"[<>≤≥]=? ?\d+|\d+ ?(\+|(or )?more|- ?\d+)")
_TOTALS = {"total", "totals", "sum", "grand total", "subtotal", "average", "avg", "mean", "median"}


def open_table(
    source: "Path | DataFrame",
    name: str,
    reading: Reading,
    task: TaskName | None,
    like: Layout | None,
) -> Stored:
    """Opens a file or a DataFrame. The columns of a model's layout `like` are found by name."""
    if not (key := reading.target or (like and like.features and like.features[0][0])):
        raise no_target(name)
    part, layout = _read_rows(
        frame_table(source, name)
        if is_frame(source)
        else read_table(source, [key], reading, alone=reading.target is None),
        reading,
        task,
        like,
    )
    pa.default_memory_pool().release_unused()  # The splits that are made next need the room.
    return Stored(name, {"all": in_one_piece(lambda: part)}, table=layout)


def read_frame(
    frame: "DataFrame", name: str, reading: Reading, task: TaskName | None, like: Layout | None
) -> tuple[Part, Layout]:
    """Reads all rows of a DataFrame. They have targets only if `reading` names their column."""
    return _read_rows(frame_table(frame, name), reading, task, like)


def _read_rows(
    table: Table, reading: Reading, task: TaskName | None, like: Layout | None
) -> tuple[Part, Layout]:
    target, features = reading.target, like.features if like else None
    inputs = {folded(column) for column, _ in features or ()}
    for column in inputs & {*map(folded, (target or "", *(reading.ignore or ())))} - {""}:
        raise InputError(
            f"{column!r} is an input of the model, so it cannot be the target or ignored."
        )
    columns = tuple(table.names)
    if like and like.columns and reading.header is False:
        table = dataclasses.replace(table, names=_numbered_like(like, table))
    _check_no_totals(table)
    targets, not_inputs = None, {folded(like.target)} if like and like.target else set()
    if target is not None:
        not_inputs.add(folded(table.names[goal := table.column(target)]))
        table, targets = _read_targets(table, goal, task, reading)
    others = [i for i, own in enumerate(table.names) if folded(own) not in not_inputs]
    if not features:
        ignored = set(map(table.column, reading.ignore or ()))
        features = _find_features(table, [column for column in others if column not in ignored])

    used = {folded(column) for column, _ in features}
    ids = (
        table.texts(c)
        for c in others
        if folded(table.names[c]) not in used and _identifies_rows(table, c)
    )
    names = next((np.array(texts, object)[codes] for texts, codes in ids), None)
    layout = Layout((len(features),), features=features, columns=columns, target=target)
    return Part(_encode(table, features), targets, names), layout


def _numbered_like(like: Layout, table: Table) -> list[str]:
    """Numbers the columns of a headerless file as in training, though it may lack the target."""
    for names in (like.columns or (), [name for name in like.columns or () if name != like.target]):
        if len(names) == len(table.names):
            return list(names)
    raise InputError(f"{table.source} has {len(table.names)} columns, unlike the training table.")


def _find_features(table: Table, columns: list[int]) -> tuple[Feature, ...]:
    """Makes a feature of each column of numbers, and one of each category in the others."""
    features: list[Feature] = []
    for column in columns:
        name, remark = table.names[column], ""
        if table.is_index(column) or (table.serial_start(column) is not None and len(columns) > 1):
            remark = name and f"Passing over the column {name!r}: it names the rows."
        elif _is_numeric(table, column):
            values = _finite_numbers(table, column)
            features += [(name, None)] + [(name, WAS_MISSING)] * bool(np.isnan(values).any())
            if kind := _check_measurements(table, name, values[~np.isnan(values)]):
                remark = f"{name!r} is used as a number, but looks like {kind}. See --ignore."
        else:
            texts = table.texts(column)[0]
            levels = sorted(set(map(folded, texts)))
            if not 1 < len(levels) <= min(MAX_CATEGORIES, len(table.rows) // 2):
                remark = (
                    f"Passing over the column {name!r}: it holds {len(levels)} different texts."
                )
            else:
                features += [(name, level) for level in levels]
                if len(levels) < len(texts):
                    remark = f"Texts in {name!r} that differ only in case are one category."
        if remark:
            warnings.warn(remark, stacklevel=2)
    if not features:
        raise InputError(f"{table.source} has no column of numbers or categories to learn from.")
    return tuple(features)


def _check_measurements(table: Table, name: str, values: np.ndarray) -> str | None:
    """Returns what whole numbers look like, if that is dates or ids.

    It refuses any other values whose differences float32 would lose.
    """
    if (values == values.round()).all():
        month, day = values // 100 % 100, values % 100
        if (
            (values // 10**4 >= 1900)
            & (values < 2.1e7)
            & (month <= 12)
            & (month * day > 0)
            & (day <= 31)
        ).all():
            return "dates"
        if re.search(r"(?i)\b(date|day)\b", name.replace("_", " ")) and 2e4 < values.min() < 6e4:
            return "a spreadsheet's dates"
        is_named_so = re.search(r"(^|[\W_])(?i:id|no|nr|number)$|[a-z]I[dD]$", name)
        if len(np.unique(values)) == len(values) > 3 and (
            is_named_so or (np.diff(values) > 0).all()
        ):
            return "an id"
    if np.spacing(np.float32(abs(values).max())) > np.ptp(values) / 100 > 0:
        raise InputError(
            f"{name!r} in {table.source} varies too little for its size to be told apart in "
            "float32. Subtract a constant, or leave it out with ignore."
        )
    return None


def _encode(table: Table, features: tuple[Feature, ...]) -> np.ndarray:
    """Builds the inputs. Missing numbers stay NaN, which a model's `Scaling` fills."""
    inputs = np.empty((len(table.rows), len(features)), np.float32)
    places: dict[str, dict[str | None, int]] = collections.defaultdict(dict)
    for place, (name, level) in enumerate(features):
        places[name][level] = place
    for name, levels in places.items():
        column = table.column(name)
        if None in levels:
            inputs[:, levels[None]] = values = _finite_numbers(table, column)
            if WAS_MISSING in levels:
                inputs[:, levels[WAS_MISSING]] = np.isnan(values)
            odd, fate = np.isnan(values), "missing. {} such cells get the training rows' mean"
        else:
            texts, codes = table.texts(column)
            known = levels
            if table.holds_numbers(column):  # The number 1 is the category 1.0 too.
                known = {whole_number_text(str(level)): i for level, i in levels.items()} | levels
            found = np.array([known.get(folded(text), -1) for text in texts])[codes]
            inputs[:, [*levels.values()]] = found[:, None] == [*levels.values()]
            odd, fate = found < 0, "which training never saw. {} such cells count as no category"
        if odd.any():
            where = (
                f"In {table.place(row := odd.argmax())}, {name!r} is {table.cell(column, row)!r}"
            )
            warnings.warn(f"{where}, {fate.format(odd.sum())}.", stacklevel=2)
    return inputs


def _read_targets(
    table: Table, column: int, task: TaskName | None, reading: Reading
) -> tuple[Table, np.ndarray]:
    """Returns the rows that have a target, and their values or class names."""
    name = table.names[column]
    has_numbers = any(re.fullmatch(r"-?[\d.,]+", other) for other in table.names)
    if table.may_lack_header and has_numbers and name in table.texts(column)[0]:
        raise first_row_is_data(table.source, table.names)
    is_numeric = task == "regression" or _is_numeric(table, column, is_target=True)
    if is_numeric:
        missing = table.is_missing(column)
    else:
        texts, codes = table.texts(column)
        missing = (np.array(texts, object) == "")[codes]
    if missing.all():
        raise InputError(f"{name!r} is missing in every row of {table.source}.")
    if missing.any():
        warnings.warn(
            f"Leaving out {missing.sum()} rows of {table.source} that have no {name!r}.",
            stacklevel=2,
        )
        table = table.without_rows(missing)
    if task is None and is_numeric:
        values = np.unique(_finite_numbers(table, column))
        is_few = len(values) <= min(MAX_CATEGORIES, len(table.rows) // 5)
        if (values != values.round()).any():
            task = "regression"
        elif len(values) > 2 and not (is_few and np.array_equal(values, np.arange(len(values)))):
            raise InputError(
                f"{name!r} in {table.source} holds {len(values)} different whole numbers, which "
                "could be classes or values. Set task to classification or regression."
            )
    if task == "regression":
        _check_measurements(table, name, values := _finite_numbers(table, column))
        return table, values
    texts, codes = table.texts(column)
    classes = list(map(whole_number_text, texts))
    merged = _merge_spellings(texts, np.bincount(codes))
    if reading.merge_classes is None and len(set(merged)) < len(set(classes)):
        warnings.warn(
            f"Some classes of {name!r} differ only in case or in how a number is written. They "
            "stay apart; --merge_classes joins them, and --merge_classes=false silences this.",
            stacklevel=2,
        )
    for text in (text for text in texts if folded(text) in MISSING and len(texts) > 2):
        warnings.warn(
            f"{text!r} is a class of {name!r}. If it means missing, empty those cells.",
            stacklevel=2,
        )
    return table, np.array(merged if reading.merge_classes else classes)[codes]


def _merge_spellings(texts: list[str], counts: np.ndarray) -> list[str]:
    """Gives `Cat` and `cat` their commonest spelling, and likewise 1 and 1e0."""
    keys = [folded(text) for text in texts]
    for index, text in enumerate(texts):
        with contextlib.suppress(ValueError):
            keys[index] = (
                str(int(v)) if (v := float(text.replace(",", "."))).is_integer() else keys[index]
            )
    best = {keys[i]: texts[i] for i in np.argsort(-counts, kind="stable")[::-1]}
    is_plain = re.compile(r"-?[\d.,]+(e[+-]?\d+)?").fullmatch
    return [key if is_plain(key) and not re.match(r"0\d", best[key]) else best[key] for key in keys]


def _is_numeric(table: Table, column: int, *, is_target: bool = False) -> bool:
    """Whether the column is meant as numbers, so that any other cells are mistakes."""
    is_number, filled = table.is_number(column), ~table.is_missing(column)
    if (is_number == filled).all():
        return bool(filled.any())
    texts, codes = table.texts(column)
    others, counts = np.unique(codes[filled & ~is_number], return_counts=True)
    if len(texts) <= 20 and not any(re.search(r"\d[.,]\d", text) for text in texts):
        # A range such as 3+ is a category, and so is a text that is too common for a typo.
        are_common = not is_target and counts.min() >= max(2, len(codes) / 20)
        if are_common or all(_RANGE.fullmatch(texts[other]) for other in others):
            return False
    is_amount = np.array([bool(_AMOUNT.fullmatch(text)) for text in texts])[codes]
    return bool(2 * (is_number | is_amount).sum() > filled.sum())


def _finite_numbers(table: Table, column: int) -> np.ndarray:
    values = table.numbers(column, allow_missing=True)
    if (infinite := abs(values) > np.finfo(np.float32).max).any():
        place = table.place(infinite.argmax())
        raise InputError(
            f"In {place}, {table.names[column]!r} is infinite. Fix or remove that row."
        )
    return values


def _check_no_totals(table: Table) -> None:
    """Refuses a summary among the last rows, where a mean may be followed by a spread."""
    last_rows = range(len(table.rows))[-3 if len(table.rows) > 20 else -1 :]
    for column, row in itertools.product(range(len(table.names)), last_rows):
        if (word := folded(table.cell(column, row)).rstrip(":")) in _TOTALS:
            texts, codes = table.texts(column)
            if np.array([folded(text).rstrip(":") == word for text in texts])[codes].sum() == 1:
                raise InputError(f"At its end, {table.place(row)} holds totals. Remove it.")


def _identifies_rows(table: Table, column: int) -> bool:
    """Whether the column is an index, a running number, or a different text in each row."""
    if table.is_index(column) or table.serial_start(column) is not None:
        return True
    return not table.is_number(column).any() and len(table.texts(column)[0]) == len(table.rows)
