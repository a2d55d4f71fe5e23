"""The rows of a table, as `[N, features]`."""

from uqjax.data.layout import Layout
from uqjax.inputs.kind import Kind


class Table(Kind):
    """Rows of numbers."""

    name = "table"

    def claims(self, layout: Layout) -> bool:
        return len(layout.shape) == 1
