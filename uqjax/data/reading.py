"""The options that say how a data set is read."""

import dataclasses

import numpy as np

from uqjax.errors import InputError
from uqjax.options import check_options, check_range, option
from uqjax.storage.buckets import absolute

MAX_IMAGE_SIZE = 2048


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading:
    """Stored with a run, so that its splits can be made again."""

    data_dir: str | None = option(
        None, "where TFDS folders and original files are; by default $TFDS_DATA_DIR"
    )
    target: str | None = option(None, "the column of a CSV file to predict")
    ignore: tuple[str, ...] | None = option(None, "columns of a CSV file that are no features")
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
    stream: bool | None = option(
        None, "feed training a batch at a time; by default for training inputs of over 2 GiB"
    )

    def __post_init__(self) -> None:
        check_options(self)
        if self.data_dir is not None:
            object.__setattr__(self, "data_dir", absolute(self.data_dir))
        if self.ignore is not None:
            object.__setattr__(self, "ignore", tuple(np.ravel(self.ignore).tolist()))
        if self.image_size is not None:
            sides = np.ravel(self.image_size).tolist()
            if len(sides) not in (1, 2):
                raise InputError(f"image_size is one side, or a height and a width, not {sides}.")
            for side in sides:
                check_range("image_size", side, 1, MAX_IMAGE_SIZE + 1, whole=True)
            object.__setattr__(self, "image_size", (sides[0], sides[-1]))


# These change where data is found and how it travels, but not which examples there are.
INCIDENTAL = ("data_dir", "stream")
