"""The name of a vision transformer, and the sizes that it stands for."""

import dataclasses
import re
from typing import Self

from uqjax.errors import InputError

# Blocks, features and attention heads.
SIZES = {
    "tiny": (12, 192, 3),
    "small": (12, 384, 6),
    "base": (12, 768, 12),
    "large": (24, 1024, 16),
    "huge": (32, 1280, 16),
    "giant": (40, 1536, 24),
}
EPSILON = 1e-6
_N = r"[1-9]\d{0,4}"
NAMES = (
    rf"(vit|dinov2)_({'|'.join(SIZES)}|[1-9]\d?x{_N}x{_N})(?:_patch({_N}))?(?:_(mlp|swiglu)({_N}))?"
)


@dataclasses.dataclass(frozen=True)
class Design:
    """The sizes of a transformer.

    Attributes:
        layer_scale: Whether each branch ends with a learned factor for each feature, as in DINOv2.
        hidden: The units of each block's MLP, which is a gated one with `swiglu`.
    """

    blocks: int
    features: int
    heads: int
    patch: int
    layer_scale: bool
    hidden: int
    swiglu: bool

    @classmethod
    def named(cls, name: str) -> Self:
        """Reads a name such as vit_small, dinov2_base, vit_base_patch32 or vit_6x256x4_mlp512."""
        kind, size, patch, mlp, hidden = re.findall(NAMES, name)[0]
        blocks, features, heads = SIZES.get(size) or map(int, size.split("x"))
        if features % heads:
            raise InputError(f"The {heads} heads of {name} cannot share {features} features.")
        is_dinov2 = kind == "dinov2"
        if is_dinov2 and size == "giant" and not mlp:
            mlp, hidden = "swiglu", 4096
        patch, hidden = int(patch or (14 if is_dinov2 else 16)), int(hidden or 4 * features)
        return cls(blocks, features, heads, patch, is_dinov2, hidden, mlp == "swiglu")

    @property
    def name(self) -> str:
        """The shortest name that stands for this design."""
        sizes = self.blocks, self.features, self.heads
        size = next((n for n in SIZES if SIZES[n] == sizes), "x".join(map(str, sizes)))
        name = f"{'dinov2' if self.layer_scale else 'vit'}_{size}"
        usual = self.named(name)
        if self.patch != usual.patch:
            name += f"_patch{self.patch}"
        if (self.hidden, self.swiglu) != (usual.hidden, usual.swiglu):
            name += f"_{'swiglu' if self.swiglu else 'mlp'}{self.hidden}"
        return name

    def widened(self, factor: int) -> Self:
        wider = {name: factor * getattr(self, name) for name in ("features", "heads", "hidden")}
        return dataclasses.replace(self, **wider)
