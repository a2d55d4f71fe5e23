"""The rows of a table, as `[N, features]`."""

from uqjax.inputs.kind import Kind
from uqjax.inputs.layout import Layout


class Table(Kind):
    """Rows of numbers."""

    name = "table"

    def claims(self, layout: Layout) -> bool:
        return len(layout.shape) == 1
