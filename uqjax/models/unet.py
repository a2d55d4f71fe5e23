"""A residual U-Net for segmentation, whose skip connections are added, as in LinkNet.

Every layer between the stem and the last is a residual block, so stochastic depth applies. What
passes between them is a tuple of maps: the pending skip connections, and then the current map.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from uqjax.models.family import Family, Options
from uqjax.models.modules import Block, Conv, Mode, batch_norm
from uqjax.models.network import Network
from uqjax.models.resnet import Branch, ProjectionShortcut, Stem

Maps = tuple[Array, ...]

# The features at the full size, and then at each half of it.
_FEATURES = (16, 16, 32, 64, 128)


class Start(Stem):
    def __call__(self, x: Array, mode: Mode) -> Maps:  # type: ignore[override]
        return (super().__call__(x, mode),)


class Merge(nn.Module):
    """Doubles the size of the current map, and adds it to the last pending skip connection."""

    @nn.compact
    def __call__(self, maps: Maps, mode: Mode) -> Array:
        *_, waiting, x = maps
        x = batch_norm(Conv(waiting.shape[-1], 1, name="conv")(x, mode), mode, "bn")
        count, height, width, features = x.shape
        x = jnp.broadcast_to(x[:, :, None, :, None], (count, height, 2, width, 2, features))
        x = x.reshape(count, 2 * height, 2 * width, features)
        return nn.relu(waiting + x[:, : waiting.shape[1], : waiting.shape[2]])


class Step(nn.Module):
    """A residual block on the current map.

    A block with a shortcut halves the map, and keeps its input as a skip connection. With `merge`,
    the last skip connection is merged in first.
    """

    block: Block
    merge: Merge | None = None

    def __call__(self, maps: Maps, mode: Mode, gate: Array | float = 1.0) -> Maps:
        waiting, x = self._inputs(maps, mode)
        return *waiting, self.block(x, mode, gate)

    def skip(self, maps: Maps, mode: Mode) -> Maps:
        waiting, x = self._inputs(maps, mode)
        return *waiting, self.block.skip(x, mode)

    def _inputs(self, maps: Maps, mode: Mode) -> tuple[Maps, Array]:
        if self.merge is not None:
            return maps[:-2], self.merge(maps, mode)
        return maps if self.block.shortcut is not None else maps[:-1], maps[-1]


def _build(architecture: Options) -> Network:
    first, *others = (features * architecture.width for features in _FEATURES)
    stages: dict[str, list[tuple[nn.Module, int]]] = {"stem": [(Start(first, False), 1)]}
    for level, features in enumerate(others, start=1):
        halving = Block(Branch(features, 2, False), ProjectionShortcut(features, 2))
        stages[f"down{level}"] = [(Step(halving), 1), (Step(Block(Branch(features, 1, False))), 1)]
    for level, features in reversed(list(enumerate(others[:-1], start=1))):
        stages[f"up{level}"] = [(Step(Block(Branch(features, 1, False)), Merge()), 1)]
    return Network.of(stages).closed_by(Merge())


UNET = Family(
    names="unet",
    examples=("unet",),
    build=_build,
    build_grid=lambda architecture, size: _build(architecture),
    min_side=lambda name: 1,
    optimizer="sgd",
)
