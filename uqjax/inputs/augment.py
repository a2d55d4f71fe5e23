"""Random changes to training examples, on the device: shifts, flips, cutout and mixup."""

import jax
import jax.numpy as jnp
from jax import Array


def augment(key: Array, images: Array, *, shift: int, flip: bool) -> Array:
    """Moves each image by up to `shift` pixels each way, filling with 0, and may mirror it.

    Rows and columns are picked by one-hot matmuls, which suit accelerators better than gathers.
    """
    if not (shift or flip):
        return images
    batch, height, width, _ = images.shape
    side = 2 * shift + 1
    # One draw for all three choices: each draw costs compile time.
    choice = jax.random.randint(key, (batch,), 0, 2 * side * side)[:, None]
    rows = jnp.arange(height) + choice % side - shift
    columns = jnp.arange(width) + choice // side % side - shift
    if flip:
        columns = jnp.where(choice >= side * side, columns[:, ::-1], columns)
    return jnp.einsum(
        "bih,bhwc,bjw->bijc",
        jax.nn.one_hot(rows, height),
        images.astype(jnp.float32),
        jax.nn.one_hot(columns, width),
        precision="highest",
    )


def cut_out(key: Array, images: Array, side: int, fill: Array) -> Array:
    """Sets one square of each image to the colour `fill` (DeVries and Taylor, 2017).

    The square's centre is any pixel, so it may reach over the edge.
    """
    batch, height, width, _ = images.shape
    centre = jax.random.randint(key, (batch,), 0, height * width)[:, None]

    def covered(length: int, centre: Array) -> Array:
        offset = jnp.arange(length) - centre + side // 2
        return (offset >= 0) & (offset < side)

    square = covered(height, centre // width)[:, :, None] & covered(width, centre % width)[:, None]
    return jnp.where(square[..., None], fill, images)


def mix_up(key: Array, inputs: Array, alpha: float) -> tuple[Array, Array]:
    """Blends each example with its partner (Zhang et al., 2018), and returns its own share too."""
    shares = jax.random.beta(key, alpha, alpha, (len(inputs),))
    weights = shares.reshape(-1, *[1] * (inputs.ndim - 1))
    return weights * inputs + (1 - weights) * partners(inputs), shares


def partners(batch: Array) -> Array:
    """Returns the row that mixup pairs with each row. A batch is in random order already."""
    return jnp.roll(batch, 1, axis=0)
