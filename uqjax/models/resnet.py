"""Residual networks (He et al., 2016): the 6n+2 CIFAR family and the ImageNet family."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from uqjax.errors import InputError
from uqjax.models.family import Family, Shortcut
from uqjax.models.modules import Block, Conv, Mode, batch_norm, noisy_batch_norm
from uqjax.models.network import Network
from uqjax.models.pretrained import as_variables

# Blocks per stage. From depth 50 on they are bottlenecks.
IMAGENET_BLOCKS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}
MAX_DEPTH = 1202


class Stem(nn.Module):
    features: int
    downsample: bool

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        size, stride = (7, 2) if self.downsample else (3, 1)
        x = Conv(self.features, size, stride, name="conv1")(x, mode)
        x = nn.relu(noisy_batch_norm(x, mode, "bn1"))
        return nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1))) if self.downsample else x


class Branch(nn.Module):
    """Two 3 x 3 convolutions, or a 1-3-1 bottleneck with the stride on its 3 x 3."""

    features: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        if self.bottleneck:
            narrow = self.features // 4
            convs = [(narrow, 1, 1), (narrow, 3, self.stride), (self.features, 1, 1)]
        else:
            convs = [(self.features, 3, self.stride), (self.features, 3, 1)]
        for i, (features, size, stride) in enumerate(convs, start=1):
            x = Conv(features, size, stride, name=f"conv{i}")(x, mode)
            if i < len(convs):
                x = nn.relu(noisy_batch_norm(x, mode, f"bn{i}"))
        # Branches start small, which lets a deep network train at the full learning rate.
        return noisy_batch_norm(x, mode, f"bn{len(convs)}", scale=0.1)


class TypeAShortcut(nn.Module):
    """Every `stride`-th pixel, with zero channels added equally on both sides."""

    features: int
    stride: int

    def __call__(self, x: Array, mode: Mode) -> Array:
        extra = self.features - x.shape[-1]
        x = x[:, :: self.stride, :: self.stride]
        return jnp.pad(x, ((0, 0), (0, 0), (0, 0), (extra // 2, extra - extra // 2)))


class ProjectionShortcut(nn.Module):
    features: int
    stride: int

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        x = Conv(self.features, 1, self.stride, name="conv")(x, mode)
        return batch_norm(x, mode, "bn")


def cifar_resnet(depth: int, width: int, shortcut: Shortcut) -> Network:
    if depth % 6 != 2 or not 8 <= depth <= MAX_DEPTH:
        raise InputError(
            f"There is no ResNet of depth {depth}. Use 6n+2 layers (20, 32, 44, 56, 110, ... up "
            f"to {MAX_DEPTH}) or an ImageNet depth ({', '.join(map(str, IMAGENET_BLOCKS))})."
        )
    stem = Stem(16 * width, downsample=False)
    return _resnet(stem, [depth // 6] * 3, shortcut, bottleneck=False)


def imagenet_resnet(depth: int, width: int, shortcut: Shortcut) -> Network:
    stem = Stem(64 * width, downsample=True)
    return _resnet(stem, IMAGENET_BLOCKS[depth], shortcut, bottleneck=depth >= 50)


def _resnet(stem: Stem, blocks: Sequence[int], shortcut: Shortcut, *, bottleneck: bool) -> Network:
    reshape = {"type_a": TypeAShortcut, "projection": ProjectionShortcut}[shortcut]
    stages: dict[str, list[tuple[nn.Module, int]]] = {"stem": [(stem, 1)]}
    for i, count in enumerate(blocks):
        features = stem.features * 2**i * (4 if bottleneck else 1)
        stride = 2 if i else 1
        transitions = int(i > 0 or bottleneck)
        stages[f"stage{i + 1}"] = [
            (Block(Branch(features, stride, bottleneck), reshape(features, stride)), transitions),
            (Block(Branch(features, 1, bottleneck)), count - transitions),
        ]
    return Network.of(stages)


def _is_imagenet_style(name: str) -> bool:
    return name in {f"resnet{depth}" for depth in IMAGENET_BLOCKS}


def _build(name: str, width: int, shortcut: Shortcut) -> Network:
    family = imagenet_resnet if _is_imagenet_style(name) else cifar_resnet
    return family(int(name.rpartition("resnet")[2]), width, shortcut)


RESNETS = Family(
    names=r"(cifar_)?resnet\d{1,9}",
    build=_build,
    min_side=1,
    default_shortcut=lambda name: "projection" if _is_imagenet_style(name) else "type_a",
    import_weights=as_variables,
)
