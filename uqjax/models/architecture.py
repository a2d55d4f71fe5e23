"""The built-in networks by name."""

import dataclasses
import functools
import math
import re
from collections.abc import Set
from typing import Any, Literal, Self

import flax.linen as nn

from uqjax.errors import InputError
from uqjax.inputs import KINDS
from uqjax.inputs.layout import Layout
from uqjax.models import bert, convnets, mlp, preact, resnet, tabular, unet, vit, wide_resnet
from uqjax.models.decoder import Decoder, MapOutput
from uqjax.models.family import Family, Shortcut
from uqjax.models.model import Model
from uqjax.models.network import Network
from uqjax.models.noise import Variables
from uqjax.options import check_options, option, values_of

# A new architecture is one file that defines a `Family`, and an entry here.
_FAMILIES = (
    resnet.RESNETS,
    preact.PRE_ACTIVATION_RESNETS,
    wide_resnet.WIDE_RESNETS,
    vit.VITS,
    unet.UNET,
    bert.BERTS,
    convnets.CNN,
    convnets.VGG,
    tabular.TABULAR,
    mlp.MLP,
    mlp.RESIDUAL_MLP,
)
# To segment on pretrained weights, images are enlarged until the feature grid has this many cells.
_LEAST_CELLS = 432


@dataclasses.dataclass(frozen=True)
class Architecture(Model):
    """A built-in network, for `fit`, which adds the output layer that the data needs.

    `fit` takes it as it is, so on pretrained weights a sub-ensemble's `hidden` must be given.

    >>> Architecture("resnet110", dtype="bfloat16").width
    1
    """

    model: str = option(
        "resnet20",
        "resnet20, resnet110 or any resnet<6n+2>; resnet18, 34, 50, 101 or 152 in ImageNet "
        "style, and resnet18_32x32 and so on with a small stem; cifar_resnet50 or 152 for the "
        "6n+2 ones of those depths; wrn28_10 or any wrn<6n+4>_<width>; preact_resnet110 or any "
        "preact_resnet<6n+2>; vit_small, vit_base, vit_small_patch4, dinov2_small and others; "
        "unet, cnn, vgg, tabular, mlp, resmlp",
    )
    _: dataclasses.KW_ONLY
    shortcut: Shortcut | None = option(
        None, "how a ResNet changes shape; type_a for 6n+2 and projection for ImageNet style"
    )
    width: int = option(1, "multiplies the number of features of every layer", low=1, below=65)
    hidden: int = option(
        0,
        "the units of a dense layer, or a decoder, before the output; by default none, or 256 for "
        "a sub_ensemble on pretrained weights",
        low=0,
        below=16385,
    )
    dtype: Literal["float32", "bfloat16"] = option(
        "float32", "the precision of activations; weights and outputs stay float32"
    )
    norm_epsilon: float | None = option(
        None, "of a transformer's LayerNorm; by default that of its weights, or 1e-6", low=1e-30
    )

    def __post_init__(self) -> None:
        check_options(self)
        if self.shortcut and not family_of(self.model).default_shortcut:
            raise InputError(
                f"shortcut is an option of plain ResNets. Leave it out for {self.model}."
            )
        if self.norm_epsilon and not family_of(self.model).has_layer_norm:
            raise InputError(f"norm_epsilon is for transformers. Leave it out for {self.model}.")
        build(self)

    @property
    def traits(self) -> Family:
        return family_of(self.model)

    @property
    def settings(self) -> dict[str, Any]:
        return values_of(self)

    def network(self, num_outputs: int, output_layer: nn.Module | None = None) -> Network:
        hidden = build(self)
        if output_layer is None:
            return hidden.with_output(num_outputs)
        return hidden.ending_in(output_layer)

    def map_network(self, outputs: tuple[int, ...], seen_size: tuple[int, ...]) -> Network:
        return _build_for_maps(self, seen_size).ending_in(MapOutput(outputs[-1], outputs[:-1]))

    def enlarged_size(self, size: tuple[int, ...]) -> tuple[int, ...]:
        stride = self.traits.stride(self.model)
        factor = max(stride * math.sqrt(_LEAST_CELLS / math.prod(size)), 1)
        return tuple(stride * max(round(side * factor / stride), 1) for side in size)

    def in_float32(self) -> Self:
        return dataclasses.replace(self, dtype="float32")

    def check_inputs(self, layout: Layout) -> None:
        name, family, shape = self.model, family_of(self.model), layout.shape
        if layout.kind not in family.kinds:
            needed = " or ".join(KINDS[kind].noun for kind in family.kinds)
            others = " or ".join(
                name
                for each in _FAMILIES
                if layout.kind in each.kinds
                for name in each.examples[:1]
            )
            raise InputError(
                f"{name} needs {needed}, but this data is {KINDS[layout.kind].noun}. "
                f"Use {others or 'modules of your own'}."
            )
        if family.min_side and min(shape[:2]) < (side := family.min_side(name)):
            patches = ""
            if family.has_positions:
                patches = ", or use smaller patches, as in vit_small_patch4"
            raise InputError(
                f"{name} needs images of at least {side} x {side} pixels, not {shape[0]} x "
                f"{shape[1]}. Raise image_size{patches}. A ResNet takes any size."
            )

    def check_hooks(self, method: str, hooks: Set[str], head: Network) -> None:
        if "gate" in hooks and not head.num_blocks:
            raise InputError(
                f"{method} drops residual branches, and this model (or its head, given "
                "head_depth) has none. Use a ResNet for images, tabular for tables, or mc_dropout."
            )

    def inherited_layers(self, shapes: Variables, *, new_output: bool) -> Network:
        # Equal shapes would not do: with other attention heads, they compute something else.
        return build(
            dataclasses.replace(self.in_float32(), hidden=0 if new_output else self.hidden)
        )


def family_of(model: str) -> Family:
    """Looks up the family that builds the model of this name."""
    for family in _FAMILIES:
        if re.fullmatch(family.names, model):
            return family
    examples = ", ".join(name for family in _FAMILIES for name in family.examples)
    raise InputError(f"Unknown model {model!r}. Use one such as {examples}.")


@functools.cache
def build(architecture: Architecture) -> Network:
    """Builds the network's hidden layers."""
    network = family_of(architecture.model).build(architecture)
    if architecture.hidden:
        network = network.with_hidden(mlp.PooledHidden(architecture.hidden))
    return dataclasses.replace(network, dtype=architecture.dtype)


@functools.cache
def _build_for_maps(architecture: Architecture, size: tuple[int, ...]) -> Network:
    if (build_grid := architecture.traits.build_grid) is None:
        raise InputError(f"{architecture.model} cannot segment. Use unet, a plain ResNet or a ViT.")
    network = build_grid(architecture, size)
    if architecture.hidden:
        network = network.with_hidden(Decoder(architecture.hidden))
    return dataclasses.replace(network, dtype=architecture.dtype, gives_maps=True)


def default_shortcut(model: str) -> Shortcut | None:
    choose = family_of(model).default_shortcut
    return choose(model) if choose else None
