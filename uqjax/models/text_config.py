"""What the files of a pretrained model of text say: its sizes, its pooling and its tokenizer."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from uqjax.errors import InputError
from uqjax.inputs.text import Text, TextScaling
from uqjax.inputs.tokenizer import Tokenizer, word_pieces
from uqjax.models.bert_design import Design

# For each kind of model, the activation of the dense layer before its classifier.
KINDS = {"distilbert": "relu"} | dict.fromkeys(
    ("bert", "roberta", "xlm-roberta", "camembert", "mpnet"), "tanh"
)
# The settings that must have these values if they are given.
FIXED = {
    "hidden_act": "gelu",
    "activation": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "relative_attention_num_buckets": 32,
}
_DISTILBERT_NAMES = {
    "n_layers": "num_hidden_layers",
    "dim": "hidden_size",
    "n_heads": "num_attention_heads",
    "hidden_dim": "intermediate_size",
}
_POOLINGS = {"mean": "mean", "mean_tokens": "mean", "max": "max", "max_tokens": "max"}
_POOLINGS |= {"cls": "first", "cls_token": "first"}

# Gives the path of one of a model's files by its name, or None if the model has no such file.
Find = Callable[[str], Path | None]


@dataclasses.dataclass(frozen=True)
class TextConfig:
    """A model of text, apart from its tensors.

    Attributes:
        first_position: RoBERTa and MPNet leave the first rows of their table of positions unused.
        classifies: Whether its output layer classifies whole texts.
    """

    design: Design
    scaling: TextScaling
    first_position: int
    classifies: bool


def read_text_config(config: Mapping[str, Any], find: Find, name: str) -> TextConfig:
    """Reads a model whose `config.json` is of one of `KINDS`."""
    config = {_DISTILBERT_NAMES.get(key, key): value for key, value in config.items()}
    kind, pad_id = config["model_type"], int(config.get("pad_token_id") or 0)
    first_position = 0 if kind in ("bert", "distilbert") else pad_id + 1
    classifies = any(
        x.endswith("ForSequenceClassification") for x in config.get("architectures") or ()
    )
    modules = None if classifies else _json(find, "modules.json")
    sentences = (modules and _json(find, "sentence_bert_config.json")) or {}
    settings = _json(find, "tokenizer_config.json") or {}
    limit = sentences.get("max_seq_length") or settings.get("model_max_length") or 10**6
    length = int(min(limit, config["max_position_embeddings"] - first_position))
    sizes = ("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size")
    pooling = KINDS[kind] if classifies else _pooling(modules or (), find, name)
    numbers: Any = [int(config[size]) for size in (*sizes, "vocab_size")]
    design = Design(kind == "mpnet", *numbers, length, pooling)  # type: ignore[call-arg]

    stored = _stored_tokenizer(find, settings, name)
    if sentences.get("do_lower_case"):
        steps = [{"type": "Lowercase"}, *filter(None, [stored.get("normalizer")])]
        stored["normalizer"] = {"type": "Sequence", "normalizers": steps}
    own: Any = {"tokenizer": Tokenizer.of(stored, length, pad_id), "pad_id": pad_id}
    span = (0, design.vocabulary - 1)
    scaling = TextScaling((length,), 1.0, (0.0,), (1.0,), span, kind=Text.name, **own)
    return TextConfig(design, scaling, first_position, classifies)


def _json(find: Find, file: str) -> Any:
    if (path := find(file)) is None:
        return None
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}).") from error


def _pooling(modules: Any, find: Find, name: str) -> str:
    """Returns the pooling of a sentence-transformers model. Any other gets the mean."""
    pooling = "mean"
    for module in modules:
        if (kind := module["type"].rpartition(".")[2]) == "Pooling":
            config = _json(find, f"{module['path']}/config.json")
            flags = [key for key, is_on in config.items() if is_on is True]
            modes = [key.removeprefix("pooling_mode_") for key in flags if "pooling_mode" in key]
            mode = config.get("pooling_mode") or "+".join(modes)
            if not isinstance(mode, str) or mode not in _POOLINGS:
                raise InputError(f"{name} pools by {mode}. uqjax has mean, max and cls.")
            pooling = _POOLINGS[mode]
        elif kind not in ("Transformer", "Normalize"):
            raise InputError(f"{name} ends in a {kind} module, which uqjax lacks.")
    return pooling


def _stored_tokenizer(find: Find, settings: dict[str, Any], name: str) -> dict[str, Any]:
    if stored := _json(find, "tokenizer.json"):
        return dict(stored)
    if (path := find("vocab.txt")) is None:
        raise InputError(
            f"{name} has no tokenizer.json or vocab.txt. Save its tokenizer beside its weights, "
            "with save_pretrained."
        )
    return word_pieces(path.read_text("utf-8").removesuffix("\n").split("\n"), settings)
