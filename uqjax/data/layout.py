"""How stored inputs become the arrays that a model takes."""

import dataclasses
from typing import Any

# A CSV column, with None if it holds numbers or with the category that the feature marks.
Feature = tuple[str, str | None]


@dataclasses.dataclass(frozen=True)
class Layout:
    """The form of one example.

    Attributes:
        crop: Images are scaled to cover `shape / crop`, and their centre is cut out.
        interpolation: The name of a Pillow filter.
        features: For a model of a CSV file, where each of its features comes from.
    """

    shape: tuple[int, ...]
    _: dataclasses.KW_ONLY
    crop: float = 1.0
    interpolation: str = "bicubic"
    features: tuple[Feature, ...] | None = None

    def layout_fields(self) -> dict[str, Any]:
        """The fields above, also of a subclass."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(Layout)}
