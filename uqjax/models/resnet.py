"""Residual networks (He et al., 2016): the 6n+2 CIFAR family and the ImageNet family."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from uqjax.models.family import Family, Options
from uqjax.models.modules import Block, Conv, Mode, batch_norm, noisy_batch_norm
from uqjax.models.network import Network
from uqjax.models.resnet_design import NAMES, Design, branch_convs
from uqjax.models.resnet_weights import as_variables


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
        convs = branch_convs(self.features, self.stride, self.bottleneck)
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


def _build(architecture: Options) -> Network:
    design = Design.named(architecture.model)
    shortcut = architecture.shortcut or design.default_shortcut
    reshape = {"type_a": TypeAShortcut, "projection": ProjectionShortcut}[shortcut]
    stem = Stem(design.features * architecture.width, design.downsamples)
    bottleneck = design.bottleneck
    stages: dict[str, list[tuple[nn.Module, int]]] = {"stem": [(stem, 1)]}
    for i, count in enumerate(design.blocks):
        features = stem.features * 2**i * (4 if bottleneck else 1)
        stride = 2 if i else 1
        transitions = int(i > 0 or bottleneck)
        stages[f"stage{i + 1}"] = [
            (Block(Branch(features, stride, bottleneck), reshape(features, stride)), transitions),
            (Block(Branch(features, 1, bottleneck)), count - transitions),
        ]
    return Network.of(stages)


def _stride(name: str) -> int:
    design = Design.named(name)
    return (4 if design.downsamples else 1) * 2 ** (len(design.blocks) - 1)


RESNETS = Family(
    names=NAMES,
    examples=("resnet20", "resnet110", "resnet18"),
    build=_build,
    build_grid=lambda architecture, size: _build(architecture),
    stride=_stride,
    min_side=lambda name: 1,
    optimizer="sgd",
    default_shortcut=lambda name: Design.named(name).default_shortcut,
    import_weights=as_variables,
)
