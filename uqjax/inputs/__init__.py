"""The kinds of input. A new kind is one file that defines a `Kind`, and an entry in `KINDS`."""

from uqjax.inputs.image import Image
from uqjax.inputs.kind import Kind
from uqjax.inputs.layout import Layout
from uqjax.inputs.table import Table

KINDS: tuple[Kind, ...] = (Image(), Table())


def kind_of(layout: Layout) -> Kind:
    """Returns the first kind that claims inputs of this layout."""
    return next(kind for kind in KINDS if kind.claims(layout))
