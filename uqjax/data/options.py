"""The options that say how a data set is read."""

import dataclasses
from typing import Any, Literal

import numpy as np

from uqjax.errors import InputError
from uqjax.options import check_range, option
from uqjax.storage.buckets import absolute
from uqjax.storage.text import TextFormat

MAX_IMAGE_SIZE = 2048


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataOptions(TextFormat):
    """How a data set is read. A run stores this, so that its splits can be made again."""

    data_dir: str | None = option(
        None, "where TFDS folders and original files are; by default $TFDS_DATA_DIR"
    )
    target: str | None = option(
        None, "the column of a table to predict, or columns of 0 and 1 joined by commas"
    )
    text: str | None = option(None, "the column of a table that a model of text reads")
    ignore_label: int | None = option(
        None,
        "the value of unlabelled pixels in masks; by default 255, beside 0, 1, 2 and so on",
        low=-1000,
    )
    ignore: tuple[str, ...] | None = option(None, "columns of a table that are no features")
    keep: tuple[str, ...] | None = option(
        None, "columns of a table that are features, though they look like ids or the target"
    )
    group: str | None = option(
        None,
        "a column, such as the patient, whose rows stay together in every split; by default an "
        "id that repeats",
    )
    time: tuple[str, ...] | None = option(
        None, "a column of times, or several like year month; the latest rows are held out"
    )
    merge_classes: bool | None = option(
        None, "join a table's classes that differ only in case, a full stop or a number's form"
    )
    bit_depth: int | None = option(
        None,
        "the bits that 16-bit image files use; by default as their values show",
        low=1,
        below=17,
    )
    class_order: Literal["natural", "text"] | None = option(
        None, "natural sorts classes 1, 2, 10, and is the default; text is torchvision's 1, 10, 2"
    )
    image_size: tuple[int, ...] | None = option(
        None, "resize images to this side, or to this height and width"
    )
    classes: str | None = option(
        None, "the class folders to use, as slices of their sorted names: :100, or :10,20:"
    )
    train_split: str | None = option(None, "such as train[:10%] or train+extra")
    validation_split: str | None = option(
        None, "such as test[5000:]; by default the data's own, or validation_fraction"
    )
    test_split: str | None = option(None, "such as test[:2000], or all")
    test_fraction: float = option(
        0.2, "the share to test on, of data that has no splits; by default 0.2", low=0, below=1
    )
    stratify: bool = option(
        True, "hold out validation rows in proportion from each class, and values at random"
    )
    stream: bool | None = option(
        None, "feed training a batch at a time; by default for training inputs of over 2 GiB"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.data_dir is not None:
            object.__setattr__(self, "data_dir", absolute(self.data_dir))
        # A column may be given by its number.
        for name in ("ignore", "keep", "time"):
            if (columns := getattr(self, name)) is not None:
                object.__setattr__(self, name, tuple(map(str, np.ravel(columns))))
        for name in ("target", "text", "group"):
            if (column := getattr(self, name)) is not None:
                object.__setattr__(self, name, str(column))
        if self.image_size is not None:
            sides = np.ravel(self.image_size).tolist()
            if len(sides) not in (1, 2):
                raise InputError(f"image_size is one side, or a height and a width, not {sides}.")
            for side in sides:
                check_range("image_size", side, 1, MAX_IMAGE_SIZE + 1, whole=True)
            object.__setattr__(self, "image_size", (sides[0], sides[-1]))


# The options that give a table's columns a role, each set to None, for `dataclasses.replace`.
NO_COLUMN_OPTIONS: dict[str, Any] = dict.fromkeys(("ignore", "keep", "group", "time"))


def no_target(name: str) -> InputError:
    return InputError(f"Say which column of {name} to predict, with target (--target=COLUMN).")


def no_table_model(name: str) -> InputError:
    return InputError(
        f"The model was not trained on a table, so it knows no columns of {name}. "
        "Give inputs of the kind that it was trained on."
    )


# These options only say how data is found, spelt or moved. If they change the examples, the data's
# hash shows it.
INCIDENTAL = ("data_dir", "stream", "encoding", "header", "decimal", "merge_classes")
