"""A vision transformer's weights, under the tensor names of timm or of transformers."""

import math
import re
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from PIL import Image

from uqjax.errors import InputError
from uqjax.models.network import OUTPUT, Network
from uqjax.models.noise import Variables
from uqjax.models.tensors import LEAF_NAMES, Renamings, Unplaced, renamed
from uqjax.models.vit_design import EPSILON, SIZES, Design

# From the names of transformers to those of timm.
_RENAMINGS: Renamings = (
    (r"^(vit\.|dinov2\.)?(embeddings\.)?", ""),
    (r"^position_embeddings", "pos_embed"),
    (r"^patch_embeddings\.projection", "patch_embed.proj"),
    (r"^layernorm\.", "norm."),
    (r"^(encoder\.layer|layers)\.", "blocks."),
    # From version 5 on, a model's own `state_dict` has other names than the files that it saves.
    *((rf"attention\.{n[0]}_proj", f"attn.{n}") for n in ("query", "key", "value")),
    (r"attention\.o_proj", "attn.proj"),
    (r"attention\.attention", "attn"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"intermediate\.dense|mlp\.weights_in", "mlp.fc1"),
    (r"output\.dense|mlp\.weights_out", "mlp.fc2"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
)
# These play no part in the class token that an unmasked image gets.
_UNUSED = ("mask_token", "pooler.")
_PATCHES = "patch_embed.proj.weight"


def is_vit(tensors: Mapping[str, np.ndarray]) -> bool:
    return any(name.endswith("cls_token") for name in tensors)


def describe(tensors: Mapping[str, np.ndarray], path: str, heads: int | None) -> tuple[str, float]:
    """Returns the model's name, and the LayerNorm epsilon that its library uses by default.

    The tensors do not show the number of `heads`, so only the usual sizes can do without it.
    """
    is_timms, tensors = "pos_embed" in tensors, renamed(tensors, _RENAMINGS)
    try:
        features, _, patch, _ = tensors[_PATCHES].shape
        (first, _), (_, hidden) = (tensors[f"blocks.0.mlp.fc{i}.weight"].shape for i in (1, 2))
    except (KeyError, ValueError) as error:
        raise InputError(f"{path} is no plain ViT or DINOv2 ({error!r}).") from error
    blocks = sum(bool(re.fullmatch(r"blocks\.\d+\.norm1\.weight", name)) for name in tensors)
    if heads is None:
        heads = next((s[2] for s in SIZES.values() if s[:2] == (blocks, features)), 0)
        unknown = f"{path} does not say how many attention heads it has"
        remedy = "a folder with it as model.safetensors, and with the model's config.json."
        if not heads:
            raise InputError(f"{unknown}. Give {remedy}")
        warnings.warn(
            f"{unknown}, so it gets the usual {heads}. If not, give {remedy}", stacklevel=1
        )
    scaled = "blocks.0.ls1.gamma" in tensors
    design = Design(blocks, features, heads, patch, scaled, hidden, swiglu=first == 2 * hidden)
    return design.name, EPSILON if is_timms or scaled else 1e-12


def as_variables(
    tensors: Mapping[str, np.ndarray], path: str, network: Network, shapes: Variables
) -> Variables:
    """Returns the variables of those layers of `network` that have `shapes`."""
    named = _in_our_pieces(tensors)
    unplaced = Unplaced(named, path, shapes)
    variables = {"stem_0": _stem(unplaced, named, network, shapes, smooth="pos_embed" in tensors)}

    def leaf(keys: Any, shape: jax.ShapeDtypeStruct) -> np.ndarray:
        layer, _, *modules, last = (key.key for key in keys)
        return unplaced.pop(_tensor_name(layer, modules, last), shape.shape[1:])[None]

    variables |= jax.tree.map_with_path(leaf, {n: s for n, s in shapes.items() if n != "stem_0"})
    unplaced.check_none_left()
    return variables


def _in_our_pieces(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Uses timm's names, but keeps the query, key and value apart, as transformers does."""
    pieces = {}
    for name, tensor in renamed(tensors, _RENAMINGS).items():
        if ".qkv." in name:
            for part, rows in zip(
                ("query", "key", "value"), np.array_split(tensor, 3), strict=True
            ):
                pieces[name.replace("qkv", part)] = rows
        elif name in ("cls_token", "pos_embed"):
            pieces[name] = tensor.ravel()
        elif not name.startswith(_UNUSED):
            pieces[name] = tensor
    return pieces


def _tensor_name(layer: str, modules: list[str], leaf: str) -> str:
    if layer == OUTPUT:
        return f"linear.{LEAF_NAMES[leaf]}"
    # In a block, place 0 is the attention and 1 the MLP. The last block has the final norm as 2.
    number, place = map(int, layer.removeprefix("block").split("_"))
    if place == 2:
        return f"norm.{LEAF_NAMES[leaf]}"
    if leaf == "gamma":
        return f"blocks.{number - 1}.ls{place + 1}.gamma"
    module = f"norm{place + 1}" if modules == ["norm"] else f"{('attn', 'mlp')[place]}.{modules[1]}"
    return f"blocks.{number - 1}.{module}.{LEAF_NAMES[leaf]}"


def _stem(
    unplaced: Unplaced,
    named: Mapping[str, np.ndarray],
    network: Network,
    shapes: Variables,
    *,
    smooth: bool,
) -> Variables:
    params, patch = shapes["stem_0"]["params"], network.layers[0].module.design.patch
    _, rows, columns, features = params["positions"].shape
    channels = params["proj"]["kernel"].shape[1] // patch**2
    kernel = unplaced.pop(_PATCHES, (patch, patch, channels, features))
    side = math.isqrt(max(np.size(named.get("pos_embed", 0)) // features - 1, 1))
    positions = unplaced.pop("pos_embed", ((1 + side**2) * features,)).reshape(-1, features)
    grid = positions[1:].reshape(side, side, features)
    down, across = (_bicubic(side, size, smooth=smooth) for size in (rows, columns))
    stem = {
        "proj": {
            "kernel": kernel.reshape(-1, features),
            "bias": unplaced.pop("patch_embed.proj.bias", (features,)),
        },
        "positions": np.einsum("ir,jc,rcf->ijf", down, across, grid, optimize=True),
        "class_token": unplaced.pop("cls_token", (features,)) + positions[0],
    }
    return {"params": jax.tree.map(lambda leaf: leaf[None].astype(np.float32), stem)}


def _bicubic(old: int, new: int, *, smooth: bool) -> np.ndarray:
    """Returns the matrix `[new, old]` that resizes one axis of the position embeddings.

    timm smooths as it shrinks, with Pillow's filter. transformers uses PyTorch's plain bicubic
    one, which has another parameter, -0.75, and repeats the edge.
    """
    if smooth:
        identity = Image.fromarray(np.eye(old, dtype=np.float32))
        return np.asarray(identity.resize((old, new), Image.Resampling.BICUBIC))
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d, a = np.abs(taps - centres), -0.75
    weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d**2 + 1, a * (d - 1) * (d - 2) ** 2)
    return np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1)])
