"""Images, as `[N, height, width, channels]`."""

from jax import Array

from uqjax.inputs.kind import Kind
from uqjax.inputs.layout import Layout


class Image(Kind):
    """Images. Their second view is mirrored left to right."""

    name = "image"
    max_views = 2

    def claims(self, layout: Layout) -> bool:
        return len(layout.shape) == 3

    def view(self, x: Array, number: int) -> Array:
        return x[:, :, ::-1] if number else x
