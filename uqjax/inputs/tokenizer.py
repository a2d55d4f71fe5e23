"""Turns texts into token ids, with the `tokenizers` library."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from uqjax.errors import InputError

_TEXTS_AT_ONCE = 4096


@dataclasses.dataclass(frozen=True)
class Tokenizer:
    """The content of a `tokenizer.json`, which cuts and pads texts to one length."""

    content: str = dataclasses.field(repr=False)

    @classmethod
    def of(cls, stored: dict[str, Any], length: int, pad_id: int) -> Self:
        """Takes a parsed `tokenizer.json`, and sets the length."""
        tokens = {token["id"]: token["content"] for token in stored.get("added_tokens", ())}
        truncation = {"max_length": length, "strategy": "LongestFirst", "stride": 0}
        padding = {"strategy": {"Fixed": length}, "pad_id": pad_id, "pad_type_id": 0}
        padding |= {"pad_token": tokens.get(pad_id, ""), "pad_to_multiple_of": None}
        settings = {"truncation": truncation, "padding": padding}
        settings = {name: each | {"direction": "Right"} for name, each in settings.items()}
        return cls(json.dumps(stored | settings, ensure_ascii=False))

    def __call__(self, texts: Sequence[str], length: int, pad_id: int) -> np.ndarray:
        """Returns the ids `[N, length]`."""
        ids = np.full((len(texts), length), pad_id, np.int32)
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            some = self._compiled.encode_batch(list(texts[start : start + _TEXTS_AT_ONCE]))
            for row, encoding in zip(ids[start:], some, strict=False):
                row[: len(encoding.ids)] = encoding.ids
        return ids

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Tokenizer, (self.content,)

    @functools.cached_property
    def _compiled(self) -> Any:
        try:
            import tokenizers
        except ModuleNotFoundError as error:
            raise InputError(
                "Text needs the package tokenizers. Install uqjax with its extra, uqjax[text]."
            ) from error
        try:
            unpadded = json.dumps(json.loads(self.content) | {"padding": None})
            tokenizer: Any = tokenizers.Tokenizer.from_str(unpadded)
            return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # From 1.0.
        except Exception as error:  # Before version 1.0, its errors have no class of their own.
            raise InputError(f"The model's tokenizer is damaged ({error}).") from error


def word_pieces(vocabulary: Sequence[str], settings: dict[str, Any]) -> dict[str, Any]:
    """Describes BERT's tokenizer as a `tokenizer.json` does, for a model with only `vocab.txt`."""
    ids = {token: number for number, token in enumerate(vocabulary)}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    special = [token for token in ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]") if token in ids]
    return {
        "version": "1.0",
        "added_tokens": [{"id": ids[x], "content": x, "special": True} | flags for x in special],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
            "strip_accents": settings.get("strip_accents"),
            "lowercase": settings.get("do_lower_case", True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "cls": ["[CLS]", ids["[CLS]"]],
            "sep": ["[SEP]", ids["[SEP]"]],
        },
        "decoder": None,
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        },
    }
