"""The name of a transformer that reads text, and the sizes that it stands for."""

import dataclasses
import re
from typing import Self

from uqjax.errors import InputError

_N = r"([1-9]\d{0,6})"
NAMES = rf"(bert|mpnet)_{_N}x{_N}x{_N}_mlp{_N}_vocab{_N}_length{_N}_(mean|max|first|tanh|relu)"


@dataclasses.dataclass(frozen=True)
class Design:
    """The sizes of a transformer that reads text.

    Attributes:
        is_relative: Whether attention has a bias for the distance between tokens, as in MPNet.
        hidden: The units of each block's MLP.
        length: The most tokens of a text.
        pooling: `mean` or `max` over the tokens, or the `first` one. With `tanh` or `relu`, the
            first one goes through a dense layer with that activation.
    """

    is_relative: bool
    blocks: int
    features: int
    heads: int
    hidden: int
    vocabulary: int
    length: int
    pooling: str

    @classmethod
    def named(cls, name: str) -> Self:
        kind, *sizes, pooling = re.findall(NAMES, name)[0]
        design = cls(kind == "mpnet", *map(int, sizes), pooling)  # type: ignore[call-arg, arg-type]
        if design.features % design.heads:
            raise InputError(f"The heads of {name} cannot share its features equally.")
        return design

    @property
    def name(self) -> str:
        sizes = f"{self.blocks}x{self.features}x{self.heads}_mlp{self.hidden}"
        inputs = f"vocab{self.vocabulary}_length{self.length}"
        return f"{'mpnet' if self.is_relative else 'bert'}_{sizes}_{inputs}_{self.pooling}"
