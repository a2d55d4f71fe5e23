"""The weights of a transformer that reads text, under the tensor names of transformers."""

import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from uqjax.errors import InputError
from uqjax.models.network import OUTPUT, Network
from uqjax.models.noise import Variables
from uqjax.models.tensors import LEAF_NAMES, Renamings, Unplaced, renamed

# From the names in each family to our own.
_RENAMINGS: Renamings = (
    (r"^(bert|distilbert|roberta|mpnet)\.", ""),
    (r"\.gamma$", ".weight"),
    (r"\.beta$", ".bias"),
    (r"^embeddings\.(\w+)_embeddings\.weight", r"embeddings.\1"),
    (r"^embeddings\.LayerNorm", "embeddings.norm"),
    (r"^(encoder|transformer)\.layer\.", "blocks."),
    *(
        (rf"attention\.(self\.{name}|{name[0]}_lin|attn\.{name[0]})\.", f"0.{name}.")
        for name in ("query", "key", "value")
    ),
    (r"attention\.(output\.dense|out_lin|attn\.o)\.", "0.proj."),
    (r"attention\.(output\.)?LayerNorm|sa_layer_norm", "0.norm"),
    (r"intermediate\.dense|ffn\.lin1", "1.fc1"),
    (r"output\.dense|ffn\.lin2", "1.fc2"),
    (r"output\.LayerNorm|output_layer_norm", "1.norm"),
    (r"^encoder\.relative_attention_bias\.weight", "distances"),
    (r"^pre_classifier\.", "pooler.dense."),
)


def encoder_tensors(
    tensors: Mapping[str, np.ndarray], first_position: int, *, classifies: bool
) -> dict[str, np.ndarray]:
    """Renames the tensors, and leaves out the layers of any task but classifying whole texts."""
    named = renamed(tensors, _RENAMINGS)
    if "linear.classifier.out_proj.weight" in named:  # RoBERTa's classifier has its own pooler.
        named = {name: x for name, x in named.items() if not name.startswith("pooler.")}
        named = renamed(
            named, [(r"^linear.classifier.dense", "pooler.dense"), (r"classifier.out_proj.", "")]
        )
    wanted = r"embeddings\.(?!position_ids|token_type_ids)|blocks\.|distances"
    if classifies:
        wanted += r"|pooler\.|linear\."
    kept = {name: tensor for name, tensor in named.items() if re.match(wanted, name)}
    if "embeddings.position" in kept:
        # A single text has the first token type throughout.
        kind = kept.pop("embeddings.token_type", np.zeros((1, 1)))[0].astype(np.float32)
        kept["embeddings.position"] = kept["embeddings.position"][first_position:] + kind
    return kept


def as_variables(
    tensors: Mapping[str, np.ndarray], path: str, network: Network, shapes: Variables
) -> Variables:
    """Returns the variables of those layers of `network` that have `shapes`."""
    if "embeddings.position" not in tensors:
        raise InputError(f"{path} has no embeddings, so it is no whole model of text.")
    design, pieces = network.layers[0].module.design, dict(tensors)
    pieces["embeddings.position"] = pieces["embeddings.position"][: design.length]
    if (table := pieces.pop("distances", None)) is not None:  # Each block gets its own copy.
        pieces |= {f"blocks.{number}.0.distances": table for number in range(design.blocks)}
    unplaced = Unplaced(pieces, path, shapes)

    def leaf(keys: Any, shape: jax.ShapeDtypeStruct) -> np.ndarray:
        layer, _, *modules, last = (key.key for key in keys)
        if last in LEAF_NAMES:
            name = f"{_prefix(layer)}.{modules[-1]}.{LEAF_NAMES[last]}".removeprefix(f"{OUTPUT}.")
            return unplaced.pop(name, shape.shape[1:])[None]
        # A table has its rows first, as it has in PyTorch.
        name = f"{_prefix(layer)}.{last if modules else last.removesuffix('s')}"
        return unplaced.pop(name, shape.shape[:0:-1]).T[None]

    variables = jax.tree.map_with_path(leaf, shapes)
    unplaced.check_none_left()
    return variables


def _prefix(layer: str) -> str:
    if not layer.startswith("block"):
        return OUTPUT if layer == OUTPUT else "embeddings"
    number, place = map(int, layer.removeprefix("block").split("_"))
    return "pooler" if place == 2 else f"blocks.{number - 1}.{place}"
