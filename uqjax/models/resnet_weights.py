"""A ResNet's weights, under the tensor names of torchvision and timm, or of transformers."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from uqjax.errors import InputError
from uqjax.models.network import Network
from uqjax.models.noise import Variables
from uqjax.models.resnet_design import Design
from uqjax.models.tensors import LEAF_NAMES, Renamings, Unplaced, renamed

# From other spellings to those of torchvision. transformers counts from 0 where that counts from 1.
_RENAMINGS: Renamings = (
    (r"^resnet\.", ""),
    (r"^embedder\.embedder\.", "layer.0."),
    *((rf"^encoder\.stages\.{i}\.layers", f"layer{i + 1}") for i in range(4)),
    *((rf"layer\.{i}\.convolution", f"conv{i + 1}") for i in range(3)),
    *((rf"layer\.{i}\.normalization", f"bn{i + 1}") for i in range(3)),
    (r"\.shortcut\.(0|convolution)", ".downsample.0"),
    (r"\.shortcut\.(1|normalization)", ".downsample.1"),
)


def describe(tensors: Mapping[str, np.ndarray], path: str) -> dict[str, Any]:
    """Returns the model, shortcut and width that the tensors show."""
    tensors = renamed(tensors, _RENAMINGS)
    found = (re.fullmatch(r"layer(\d)\.\d+\.conv1\.weight", name) for name in tensors)
    counts, stem = Counter(match[1] for match in found if match), tensors.get("conv1.weight")
    blocks = tuple(counts[s] for s in sorted(counts))
    bottleneck = "layer1.0.conv3.weight" in tensors
    is_cifar_style = len(blocks) == 3 and len(set(blocks)) == 1 and not bottleneck
    if stem is None or stem.ndim != 4 or not (is_cifar_style or len(blocks) == 4):
        raise InputError(
            f"{path} is no plain ResNet, ViT or DINOv2 in the layout of timm or "
            f"transformers: its tensors have names like {min(tensors, default='none')}."
        )
    design = Design(blocks, bottleneck, downsamples=stem.shape[-1] == 7)
    if len(blocks) == 4 and not design.downsamples:
        warnings.warn(
            f"{path} has a 3 x 3 stem, so it is read as {design.name}, which does not pool after "
            "it. Tensors cannot show that; a network that does pool there would be misread.",
            stacklevel=1,
        )
    return {
        "model": design.name,
        "shortcut": "projection" if any(".downsample." in name for name in tensors) else "type_a",
        "width": max(1, len(stem) // design.features),
    }


def has_imagenet_stem(tensors: Mapping[str, np.ndarray]) -> bool:
    """Whether the first convolution is 7 x 7, on three colours."""
    stem = renamed(tensors, _RENAMINGS).get("conv1.weight")
    return stem is not None and stem.shape[1:] == (3, 7, 7)


def as_variables(
    tensors: Mapping[str, np.ndarray], path: str, network: Network, shapes: Variables
) -> Variables:
    """Returns the variables of those layers of `network` that have `shapes`."""
    unplaced = Unplaced(renamed(tensors, _RENAMINGS), path, shapes)
    prefixes = _block_prefixes(network)

    def stacked(keys: Any, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        layer, _, *modules, leaf_name = (key.key for key in keys)
        name = f"{_module_name(modules)}.{LEAF_NAMES[leaf_name]}"
        return np.stack([unplaced.pop(each + name, leaf.shape[1:]) for each in prefixes[layer]])

    variables = jax.tree.map_with_path(stacked, shapes)
    unplaced.check_none_left()
    return variables


def _block_prefixes(network: Network) -> dict[str, list[str]]:
    """For each layer, what stands before the tensor names of each of its copies."""
    prefixes = {}
    for i, stage in enumerate(network.stages):
        for layer in stage.layers:
            first = layer.start - stage.layers[0].start
            blocks = [f"layer{i}.{first + copy}." for copy in range(layer.count)]
            prefixes[layer.name] = blocks if layer.is_residual else [""]
    return prefixes


def _module_name(modules: Iterable[str]) -> str:
    name = ".".join(modules).removeprefix("branch.")
    return {"shortcut.conv": "downsample.0", "shortcut.bn": "downsample.1"}.get(name, name)
