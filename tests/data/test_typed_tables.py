"""DataFrames and Parquet files keep their types, and give what the same table gives as text."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from uqjax import InputError
from uqjax.data.dataset import load_dataset
from uqjax.data.options import DataOptions
from uqjax.storage.table_sources import frame_table, read_table
from uqjax.storage.text import TextFormat

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RANDOM = np.random.default_rng(0)
VALUES, CODES, GAPS = RANDOM.normal(size=60), RANDOM.integers(0, 4, 60), np.arange(60) % 7 == 3
COLUMNS = {
    "float32": VALUES.astype(np.float32),
    "tiny": VALUES * 1e-9,
    "large": RANDOM.integers(0, 2**62, 60),
    "whole with gaps": np.where(GAPS, np.nan, CODES),
    "nullable": pd.Series(CODES, dtype="Int64").mask(GAPS),
    "boolean": pd.Series(CODES > 1, dtype="boolean").mask(GAPS),
    "text": pd.Series(np.array([" a", "B", "b", "c,d"])[CODES]).mask(GAPS),
    "numbers as text": [f"{code}%" for code in CODES],
    "category": pd.Categorical(np.array(list("abcd"))[CODES]),
    "serial": np.arange(60.0) + 1,
    "wrapping bytes": (np.arange(60) + 220).astype(np.uint8),
}


def load(source, target="y", like=None, task=None):
    reading = DataOptions(target=target, train_split="all", test_fraction=0)
    return load_dataset(source, task, reading, like)


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_column_gives_the_features_that_its_text_gives(kind, tmp_path):
    frame = pd.DataFrame({"a": VALUES[::-1], "c": COLUMNS[kind], "y": CODES[::-1] * 1.0})
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    text = load(tmp_path / "t.csv")
    for typed in map(load, (frame, tmp_path / "t.parquet")):
        assert (typed.layout, typed.classes) == (text.layout, ("0", "1", "2", "3"))
        assert typed.sha256 == text.sha256


def test_numbers_are_never_text(tmp_path):
    frame = pd.DataFrame({"a": [0.5, 1.5], "b": [1, 2], "c": pd.Series([0.5, 2], dtype=object)})
    frame.to_parquet(path := tmp_path / "t.parquet")
    for table in (frame_table(frame, "it"), read_table(path, ["a"], TextFormat())):
        assert [column.type for column in table.columns] == [pa.float64(), pa.int64(), pa.float64()]


def test_every_row_of_a_dataframe_is_kept():
    frame = pd.DataFrame({"id": ["#1", None, "id"], "a": [np.nan, np.nan, 2.5]})
    np.testing.assert_array_equal(frame_table(frame, "it").numbers(1, allow_missing=True), frame.a)


def test_a_message_counts_rows_from_zero():
    with pytest.raises(InputError, match=r"In row 1 of the given data, 'a' is infinite"):
        load(pd.DataFrame({"a": [0.5, np.inf], "y": [0.5, 1.5]}))


@pytest.mark.parametrize("levels", [["0", "1"], ["0.0", "1.0"]])
def test_a_number_finds_its_category(levels):
    like = load(pd.DataFrame({"n": [*levels, "few", "some", "many"] * 3, "y": 0.5})).layout
    new = load(pd.DataFrame({"n": [1, np.nan, 0], "y": 0.5}), like=like)
    assert new.train.inputs.tolist() == [[1], [-1], [0]]


def test_a_first_name_that_begins_like_a_comment(tmp_path):
    frame = pd.DataFrame({"# of rooms": CODES, "y": VALUES})
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    for first, second in ((frame, path), (path, frame)):
        assert load(second, like=load(first).layout).train.inputs[:, 0].tolist() == CODES.tolist()
