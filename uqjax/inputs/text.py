"""Texts. A raw batch is their token ids `[N, length]`, padded on the right."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from jax import Array

from uqjax.errors import InputError
from uqjax.inputs.kind import Kind
from uqjax.inputs.layout import Layout, wrong_shape
from uqjax.inputs.lazy import EncodedImages, Inputs
from uqjax.inputs.scaling import Scaling
from uqjax.inputs.tokenizer import Tokenizer
from uqjax.machine.batches import map_by_length

NEEDS_WEIGHTS = (
    "To learn from text, name a pretrained model: --init=sentence-transformers/all-MiniLM-L6-v2."
)
_TOKENIZER = "tokenizer.json"
# A token costs about as much memory in a network as so many values of an image do.
_VALUES_PER_TOKEN = 96
_SHORTEST = 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextScaling(Scaling):
    """Gives a network the token ids, and an attention mask that is false for padding.

    `shape` has the most tokens of a text, and `span` the least and the greatest id.

    Attributes:
        usual_length: The mean number of tokens in a training text. Costs are counted for it.
        column: The column of a table that the training texts came from.
    """

    dtype = np.int32
    varies_in_length = True

    tokenizer: Tokenizer
    pad_id: int
    usual_length: int = _SHORTEST
    column: str | None = None

    @classmethod
    def of(cls, inputs: np.ndarray, layout: Any, divisor: float = 1.0) -> Self:
        return dataclasses.replace(layout, usual_length=round(layout.lengths(inputs).mean()))

    @classmethod
    def of_stored(cls, fields: dict[str, Any], read: Callable[[str], str]) -> Self:
        fields = fields | {"tokenizer": Tokenizer(read(_TOKENIZER))}
        return cls(**fields)

    def as_stored(self) -> tuple[dict[str, Any], dict[str, str]]:
        fields, _ = super().as_stored()
        return fields | {"tokenizer": _TOKENIZER}, {_TOKENIZER: self.tokenizer.content}

    def with_moments(self, mean: Sequence[float] | None, std: Sequence[float] | None) -> Self:
        if np.any(mean) or not np.all(np.equal(std or 1, 1)):
            raise InputError("input_mean and input_std are not for text, so leave them out.")
        return self

    def __call__(self, x: Array) -> dict[str, Array]:
        return {"ids": x, "mask": x != self.pad_id}

    @property
    def usual_shape(self) -> tuple[int, ...]:
        return (min(self.usual_length, self.shape[0]),)

    @property
    def work_shape(self) -> tuple[int, ...]:
        return int(self.padded(np.array(self.usual_length))), _VALUES_PER_TOKEN

    def lengths(self, ids: np.ndarray) -> np.ndarray:
        """Counts each text's tokens."""
        return ids.shape[1] - (ids[:, ::-1] != self.pad_id).argmax(axis=1)

    def padded(self, lengths: np.ndarray, *, finely: bool = False) -> np.ndarray:
        """Rounds lengths up to 16, 32, 64 and so on, or `finely` to 8, 12, 16, 24, 32 and so on.

        Each length costs a compilation, and each token of padding costs as much as a real one.
        """
        powers = _SHORTEST * 2 ** np.arange(16)
        steps = np.union1d(powers // 2, powers * 3 // 4) if finely else powers
        return np.minimum(steps[np.searchsorted(steps, lengths)], self.shape[0])

    def trimmed(self, x: Any) -> Any:
        if not isinstance(x, np.ndarray):
            return x
        return x[..., : self.padded(self.lengths(x.reshape(-1, x.shape[-1])).max())]

    def in_batches(
        self,
        function: functools.partial[Any],
        inputs: Any,
        batch_size: int,
        title: str,
        pad_to: int = 0,
        *,
        finely: bool = False,
    ) -> Iterator[Any]:
        lengths = self.padded(self.lengths(inputs), finely=finely)
        return map_by_length(function, inputs, lengths, batch_size * self.work_shape[0], title)

    def accept(self, x: Inputs, name: str) -> Inputs:
        if count := self.count_cut(x):
            warnings.warn(
                f"{count:,} of the {len(x):,} texts in {name} reach the model's limit of "
                f"{self.shape[0]} tokens, and are cut there.",
                stacklevel=2,
            )
        return x

    def count_cut(self, ids: Any) -> int:
        return int((ids[:, -1] != self.pad_id).sum())

    def check(self, x: Any, name: str) -> Any:
        if x.ndim != 2 or not x.shape[0] or not 0 < x.shape[1] <= self.shape[0]:
            raise wrong_shape(x.shape, self, name)
        is_whole, (_, most) = np.issubdtype(x.dtype, np.integer), self.span or (0, np.inf)
        if not is_whole or (isinstance(x, np.ndarray) and not 0 <= x.min() <= x.max() <= most):
            raise InputError(f"{name} must be texts, or their token ids from 0 to {most:g}.")
        return x.astype(np.int32)

    def warn_if_unlike(self, x: Inputs, name: str) -> None:
        """Texts have no units."""

    def made_up(self, count: int) -> np.ndarray:
        random, (length,) = np.random.default_rng(0), self.shape
        ids = random.integers(0, int((self.span or (0, 1))[1]) + 1, (count, length), np.int32)
        ids[:, 0] = self.pad_id + 1
        is_text = np.arange(length) <= random.integers(0, 2 * self.usual_length, (count, 1))
        return np.where(is_text, ids, np.int32(self.pad_id))


class Text(Kind):
    """Texts, for a pretrained model that brings its tokenizer."""

    name, noun, form = "text", "text", "[N] strings"
    scaling = TextScaling
    caches_features = True

    def recognises(self, inputs: np.ndarray | EncodedImages) -> bool:
        if not isinstance(inputs, np.ndarray) or inputs.ndim != 1:
            return False
        is_mixed = inputs.dtype == object and any(isinstance(item, str) for item in inputs)
        return is_mixed or inputs.dtype.kind in "UT"

    def read(self, inputs: np.ndarray, name: str) -> np.ndarray:
        for row, text in enumerate(inputs):
            if not (isinstance(text, str) and text.strip()):
                what = "empty" if isinstance(text, str) else f"{text!r}, and no string"
                raise InputError(f"Text {row} of {name} is {what}. Fill or remove it.")
        return inputs

    def layout(self, inputs: np.ndarray | EncodedImages, like: Layout | None = None) -> Layout:
        if like is None:
            raise InputError(
                f"The inputs are strings. {NEEDS_WEIGHTS} Paths of images go in a list."
            )
        return like

    def conform(self, inputs: np.ndarray | EncodedImages, layout: Any, name: str) -> Inputs:
        if not isinstance(inputs, np.ndarray) or inputs.ndim > 2:
            raise InputError(f"{name} holds images, but the model takes text.")
        if self.recognises(inputs):
            return layout.tokenizer(inputs.tolist(), layout.shape[0], layout.pad_id)
        ids = layout.check(inputs if (inputs % 1).any() else inputs.astype(int), name)
        room = layout.shape[0] - ids.shape[1]
        return np.pad(ids, ((0, 0), (0, room)), constant_values=layout.pad_id)

    def as_batch(self, data: Any, layout: Layout) -> Any:
        return data

    def summary(
        self, layout: Any, target: str | None, splits: Sequence[Inputs]
    ) -> dict[str, Sequence[str]]:
        cut, total = sum(map(layout.count_cut, splits)), sum(map(len, splits))
        facts = [f"the column {layout.column!r}"] if layout.column else []
        facts.append(f"{layout.usual_length} tokens on average")
        facts.append(f"{cut:,} of the {total:,} texts cut at {layout.shape[0]} tokens")
        return {"text": facts}

    def default_model(self, layout: Layout) -> str:
        return "that of init"

    def metadata(self, scaling: Any) -> dict[str, Any]:
        own = {"pad_id": scaling.pad_id, "tokenizer": scaling.tokenizer.content}
        return super().metadata(scaling) | own
