"""Wide residual networks (Zagoruyko and Komodakis, 2016): `wrnD_K` has depth D and width K."""

from uqjax.errors import InputError
from uqjax.models.family import Family, Options
from uqjax.models.network import Network
from uqjax.models.preact import pre_activated
from uqjax.models.resnet_design import MAX_DEPTH

_MOST_WIDTH = 64


def _build(architecture: Options) -> Network:
    depth, factor = map(int, architecture.model.removeprefix("wrn").split("_"))
    if depth % 6 != 4 or not 10 <= depth <= MAX_DEPTH or not 1 <= factor <= _MOST_WIDTH:
        raise InputError(
            f"There is no {architecture.model}. A wide ResNet has 6n+4 layers and a width from 1 "
            f"to {_MOST_WIDTH}, as in wrn16_4, wrn28_10 and wrn40_2."
        )
    stem = 16 * architecture.width
    return pre_activated(stem, stem * factor, depth // 6)


WIDE_RESNETS = Family(
    names=r"wrn\d{1,9}_\d{1,9}",
    examples=("wrn28_10",),
    build=_build,
    min_side=lambda name: 1,
    optimizer="sgd",
)
