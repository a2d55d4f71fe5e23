"""How stored inputs become the arrays that a model takes."""

import dataclasses
from typing import Any, Literal

from uqjax.errors import InputError

# A table's column, and what the feature holds of it:
# - None: its number.
# - A tuple of categories: the cell's position among them, or -1.
# - One of the names below, which are in upper case.
# - A category in lower case: 1 where the cell has it. Runs of formats 1 and 2 have these.
Feature = tuple[str, str | tuple[str, ...] | None]
WAS_MISSING = "WAS MISSING"
DAYS, DAY_OF_YEAR, DAY_OF_MONTH, WEEKDAY, HOUR = CALENDAR = (
    "DAYS SINCE 1970",
    "DAY OF YEAR",
    "DAY OF MONTH",
    "WEEKDAY",
    "HOUR",
)


@dataclasses.dataclass(frozen=True)
class Layout:
    """The shape of one example, and how an image or a table's row is brought into it.

    Attributes:
        kind: The name of the kind of input, in `uqjax.inputs.KINDS`.
        crop: Images are scaled to cover `shape / crop`, and their centre is cut out.
        crop_mode: How they are scaled. `center` keeps their proportions, and `squash` does not.
            With `_floor`, the crop's place is rounded down, as transformers does. `border` fits
            the whole image in, and fills the rest with the colour `border`.
        interpolation: The name of a Pillow filter.
        crop_all: Whether a file that already has this shape is cropped, as in format version 1.
        bit_depth: How many bits the values of a 16-bit image file use, if they use fewer.
        features: For a model of a table, where each of its features comes from.
        columns: The names of all of that table's columns, among which is its `target`.
        day_first: Its columns of dates like 03/04/2020 that have the day before the month.
        offset: What is subtracted from each feature before it becomes float32, where rounding
            would otherwise merge its values.
        target_offset: Likewise for regression targets.
    """

    shape: tuple[int, ...]
    _: dataclasses.KW_ONLY
    kind: str = "table"
    crop: float = 1.0
    crop_mode: Literal["center", "center_floor", "squash", "squash_floor", "border"] = "center"
    border: tuple[int, ...] | None = None
    interpolation: str = "bicubic"
    crop_all: bool = False
    bit_depth: int | None = None
    features: tuple[Feature, ...] | None = None
    columns: tuple[str, ...] | None = None
    target: str | None = None
    day_first: tuple[str, ...] = ()
    offset: tuple[float, ...] | None = None
    target_offset: tuple[float, ...] | None = None

    def layout_fields(self) -> dict[str, Any]:
        """Returns the fields that `Layout` declares, without those that a subclass adds."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(Layout)}


def wrong_shape(shape: tuple[int, ...], layout: Layout, name: str) -> InputError:
    wanted = ", ".join(map(str, ("N", *layout.shape)))
    return InputError(f"The shape of {name} is {shape}, but the model takes ({wanted}).")
