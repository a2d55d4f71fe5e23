"""Vision transformers (Dosovitskiy et al., 2021), and DINOv2's form of them (Oquab et al., 2024).

Each transformer block is a stage of two residual layers, attention and an MLP. So stochastic depth
drops those two on their own, and a head can be the last K blocks.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from uqjax.models import vit_weights
from uqjax.models.family import Family, Options
from uqjax.models.modules import ActivationNoise, Mode
from uqjax.models.network import Network
from uqjax.models.transformer import MLP, linear, small_normal
from uqjax.models.vit_design import EPSILON, NAMES, Design


def _layer_norm(x: Array, epsilon: float) -> Array:
    return nn.LayerNorm(epsilon, x.dtype, use_fast_variance=False, name="norm")(x)


class Patches(nn.Module):
    """Makes a token of each whole patch, puts the class token first, and adds their positions."""

    design: Design

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        side, features = self.design.patch, self.design.features
        count, rows, columns = x.shape[0], x.shape[1] // side, x.shape[2] // side
        x = x[:, : rows * side, : columns * side].reshape(count, rows, side, columns, -1)
        x = linear(x.swapaxes(2, 3).reshape(count, rows, columns, -1), features, "proj")
        x += self.param("positions", small_normal, x.shape[1:]).astype(x.dtype)
        first = self.param("class_token", small_normal, (features,)).astype(x.dtype)
        first = jnp.broadcast_to(first, (count, 1, features))
        return jnp.concatenate([first, x.reshape(count, -1, features)], axis=1)


class Attention(nn.Module):
    """Self-attention, which gives outputs for the first `queries` tokens, or for all."""

    heads: int
    queries: int | None = None

    @nn.compact
    def __call__(self, x: Array) -> Array:
        def by_head(tokens: Array, name: str) -> Array:
            return linear(tokens, x.shape[-1], name).reshape(*tokens.shape[:2], self.heads, -1)

        asking = x[:, : self.queries]
        mixed = jax.nn.dot_product_attention(
            by_head(asking, "query"), by_head(x, "key"), by_head(x, "value")
        )
        return linear(mixed.reshape(asking.shape), x.shape[-1], "proj")

    @nn.nowrap
    def flops_without_weights(self, x: Array) -> int:
        """Counts the two products of activations, for one example."""
        return 4 * (self.queries or x.shape[1]) * x.shape[1] * x.shape[2]


class Residual(nn.Module):
    """x + gate * branch(norm(x)), for the first `tokens` tokens or for all."""

    branch: nn.Module
    epsilon: float
    layer_scale: bool
    tokens: int | None = None

    @nn.compact
    def __call__(self, x: Array, mode: Mode, gate: Array | float = 1.0) -> Array:
        y = ActivationNoise()(self.branch(_layer_norm(x, self.epsilon)), mode)
        if self.layer_scale:
            y *= self.param("gamma", nn.initializers.ones, y.shape[-1:]).astype(y.dtype)
        return self.skip(x, mode) + jnp.asarray(gate, x.dtype).reshape(-1, 1, 1) * y

    def skip(self, x: Array, mode: Mode) -> Array:
        return x[:, : self.tokens]


class ClassToken(nn.Module):
    epsilon: float

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        return _layer_norm(x[:, 0], self.epsilon)


class PatchGrid(nn.Module):
    """Puts the patches' tokens back into their rows and columns."""

    epsilon: float
    grid: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        return _layer_norm(x[:, 1:], self.epsilon).reshape(x.shape[0], *self.grid, x.shape[-1])


def _build(architecture: Options, size: tuple[int, ...] = ()) -> Network:
    """With the `size` of the images, it ends in a grid of features, and not in the class token."""
    design = Design.named(architecture.model).widened(architecture.width)
    epsilon, scaled = architecture.norm_epsilon or EPSILON, design.layer_scale
    stages: dict[str, list[tuple[nn.Module, int]]] = {"stem": [(Patches(design), 1)]}
    for number in range(1, design.blocks + 1):
        # Only the class token leaves the last block, so the others need not pass through it.
        tokens = 1 if number == design.blocks and not size else None
        stages[f"block{number}"] = [
            (Residual(Attention(design.heads, tokens), epsilon, scaled, tokens), 1),
            (Residual(MLP(design.hidden, design.swiglu), epsilon, scaled), 1),
        ]
    grid = tuple(side // design.patch for side in size)
    return Network.of(stages).closed_by(PatchGrid(epsilon, grid) if size else ClassToken(epsilon))


VITS = Family(
    names=NAMES,
    examples=("vit_small", "vit_base"),
    build=_build,
    build_grid=_build,
    stride=lambda name: Design.named(name).patch,
    min_side=lambda name: Design.named(name).patch,
    has_layer_norm=True,
    has_positions=True,
    # At the usual factor, Adam would soon undo what a transformer has learnt.
    fine_tuning_factor=0.01,
    import_weights=vit_weights.as_variables,
)
