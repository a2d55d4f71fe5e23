"""What the rest of uqjax may ask about a kind of input."""

import abc
from typing import ClassVar

from jax import Array

from uqjax.inputs.layout import Layout


class Kind(abc.ABC):
    """A kind of input, such as images or the rows of a table."""

    name: ClassVar[str]
    max_views: ClassVar[int] = 1
    """How many views of one input a prediction can average over."""

    @abc.abstractmethod
    def claims(self, layout: Layout) -> bool:
        """Whether inputs of this layout are of this kind."""

    def view(self, x: Array, number: int) -> Array:
        """Returns view `number`, below `max_views`, of a raw batch. View 0 is the batch itself."""
        return x
