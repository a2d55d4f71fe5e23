"""The name of a plain ResNet, and the blocks that it stands for."""

import dataclasses
import re
from typing import Self

from uqjax.errors import InputError
from uqjax.models.family import Shortcut

# Blocks per stage. From depth 50 on they are bottlenecks.
_IMAGENET_BLOCKS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}
MAX_DEPTH = 1202
NAMES = r"(cifar_)?resnet(?:(\d{1,9})|_(basic|bottleneck)((?:_[1-9]\d?){4}))(_32x32)?"


@dataclasses.dataclass(frozen=True)
class Design:
    """The shape of a ResNet. It has three stages in the CIFAR style, and four in ImageNet's.

    Attributes:
        blocks: How many each stage has.
        downsamples: Whether the stem is ImageNet's, which is 7 x 7 and pools. The other is 3 x 3.
    """

    blocks: tuple[int, ...]
    bottleneck: bool = False
    downsamples: bool = False

    @classmethod
    def named(cls, name: str) -> Self:
        """Reads a name such as resnet20, resnet18, resnet18_32x32 or resnet_bottleneck_2_2_2_2."""
        cifar, digits, kind, counts, small = re.findall(NAMES, name)[0]
        depth = int(digits or 0)
        if kind and not cifar:
            return cls(tuple(map(int, counts.split("_")[1:])), kind == "bottleneck", not small)
        if depth in _IMAGENET_BLOCKS and not cifar:
            return cls(_IMAGENET_BLOCKS[depth], depth >= 50, not small)
        if depth % 6 == 2 and 8 <= depth <= MAX_DEPTH and not small:
            return cls((depth // 6,) * 3)
        raise InputError(
            f"There is no ResNet of depth {depth} in the form {name}. Use 6n+2 layers (20, 32, 44, "
            f"56, 110, ... up to {MAX_DEPTH}) or an ImageNet depth "
            f"({', '.join(map(str, _IMAGENET_BLOCKS))}), whose CIFAR form is like resnet18_32x32."
        )

    @property
    def name(self) -> str:
        depth = 2 + sum(self.blocks) * (3 if self.bottleneck else 2)
        if len(self.blocks) == 3:
            return f"cifar_resnet{depth}" if depth in _IMAGENET_BLOCKS else f"resnet{depth}"
        stem = "" if self.downsamples else "_32x32"
        if (_IMAGENET_BLOCKS.get(depth), depth >= 50) == (self.blocks, self.bottleneck):
            return f"resnet{depth}{stem}"
        kind = "bottleneck" if self.bottleneck else "basic"
        return f"resnet_{kind}_{'_'.join(map(str, self.blocks))}{stem}"

    @property
    def features(self) -> int:
        """The number of the stem's output channels."""
        return 16 if len(self.blocks) == 3 else 64

    @property
    def default_shortcut(self) -> Shortcut:
        return "type_a" if len(self.blocks) == 3 else "projection"


def branch_convs(features: int, stride: int, bottleneck: bool) -> list[tuple[int, int, int]]:
    """Returns the features, kernel size and stride of each convolution in a residual branch."""
    if bottleneck:
        return [(features // 4, 1, 1), (features // 4, 3, stride), (features, 1, 1)]
    return [(features, 3, stride), (features, 3, 1)]
