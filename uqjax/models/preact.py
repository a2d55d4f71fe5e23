"""Pre-activation ResNets (He et al., 2016b), in which BatchNorm and ReLU come before each layer."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from uqjax.errors import InputError
from uqjax.models.family import Family, Options
from uqjax.models.modules import ActivationNoise, Conv, Mode, batch_norm, noisy_batch_norm
from uqjax.models.network import Network
from uqjax.models.resnet_design import MAX_DEPTH, branch_convs

# From this depth on, the paper's networks have bottleneck blocks.
_BOTTLENECK_DEPTH = 164


class PreActivatedBlock(nn.Module):
    """shortcut(x) + gate * branch(x). A block that `projects` activates x for its shortcut too."""

    features: int
    stride: int
    bottleneck: bool
    projects: bool

    @nn.compact
    def __call__(self, x: Array, mode: Mode, gate: Array | float | None = 1.0) -> Array:
        y = nn.relu(batch_norm(x, mode, "bn1"))
        if self.projects:
            x = Conv(self.features, 1, self.stride, name="shortcut")(y, mode)
        if gate is None:  # Called by `skip`, which needs only the shortcut.
            return x
        convs = branch_convs(self.features, self.stride, self.bottleneck)
        y = ActivationNoise()(y, mode)
        for i, (features, size, stride) in enumerate(convs, start=1):
            if i > 1:  # Branches start small, as in the plain ResNets.
                scale = 0.1 if i == len(convs) else 1.0
                y = nn.relu(noisy_batch_norm(y, mode, f"bn{i}", scale=scale))
            y = Conv(features, size, stride, name=f"conv{i}")(y, mode)
        return x + jnp.asarray(gate, x.dtype).reshape(-1, 1, 1, 1) * y

    def skip(self, x: Array, mode: Mode) -> Array:
        return self(x, mode, None) if self.projects else x


class LastActivation(nn.Module):
    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        return nn.relu(noisy_batch_norm(x, mode, "bn"))


def pre_activated(stem: int, features: int, blocks: int, *, bottleneck: bool = False) -> Network:
    """Builds three stages of `blocks` blocks. The first has `features`, and each doubles them."""
    stages: dict[str, list[tuple[nn.Module, int]]] = {"stem": [(Conv(stem), 1)]}
    for i in range(3):
        wide, transitions = features * 2**i, int(i > 0 or features != stem)
        stages[f"stage{i + 1}"] = [
            (PreActivatedBlock(wide, 2 if i else 1, bottleneck, projects=True), transitions),
            (PreActivatedBlock(wide, 1, bottleneck, projects=False), blocks - transitions),
        ]
    return Network.of(stages).closed_by(LastActivation())


def _build(architecture: Options) -> Network:
    depth, stem = int(architecture.model.removeprefix("preact_resnet")), 16 * architecture.width
    bottleneck = depth >= _BOTTLENECK_DEPTH
    blocks, rest = divmod(depth - 2, 9 if bottleneck else 6)
    if rest or blocks < 1 or depth > MAX_DEPTH:
        raise InputError(
            f"There is no pre-activation ResNet of depth {depth}. Use 6n+2 layers (20, 56, 110, "
            f"...), or from {_BOTTLENECK_DEPTH} to {MAX_DEPTH} use 9n+2 (164, 1001, ...)."
        )
    return pre_activated(stem, 4 * stem if bottleneck else stem, blocks, bottleneck=bottleneck)


PRE_ACTIVATION_RESNETS = Family(
    names=r"preact_resnet\d{1,9}",
    examples=("preact_resnet110",),
    build=_build,
    min_side=lambda name: 1,
    optimizer="sgd",
)
