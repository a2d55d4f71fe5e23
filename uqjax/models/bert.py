"""Transformers that read text: BERT (Devlin et al., 2019), and its kin RoBERTa and MPNet.

As in `vit`, each block is a stage of two residual layers, so stochastic depth and heads apply.
What passes between the layers is the tokens' features, and a mask that is false for padding.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax.models import bert_weights
from uqjax.models.bert_design import NAMES, Design
from uqjax.models.family import Family, Options
from uqjax.models.modules import Mode
from uqjax.models.network import Network
from uqjax.models.transformer import MLP, linear, small_normal

Tokens = dict[str, Array]

_EPSILON = 1e-12
_MASKED = -1e9
# MPNet gives near tokens a bucket for each distance, and far ones buckets that grow up to here.
_BUCKETS, _FARTHEST = 32, 128


def _layer_norm(epsilon: float, name: str | None = None) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)


class Embeddings(nn.Module):
    design: Design
    epsilon: float
    dtype: str

    @nn.compact
    def __call__(self, x: Tokens, mode: Mode) -> Tokens:
        features = self.design.features
        words = self.param("words", small_normal, (self.design.vocabulary, features))
        positions = self.param("positions", small_normal, (self.design.length, features))
        summed = jnp.take(words, x["ids"], axis=0, mode="clip") + positions[: x["ids"].shape[1]]
        tokens = _layer_norm(self.epsilon, "norm")(summed)
        return {"tokens": tokens.astype(self.dtype), "mask": x["mask"]}


class Attention(nn.Module):
    design: Design

    @nn.compact
    def __call__(self, x: Array, mask: Array) -> Array:
        heads, features = self.design.heads, self.design.features
        query, key, value = (
            linear(x, features, name).reshape(*x.shape[:2], heads, -1)
            for name in ("query", "key", "value")
        )
        scores = jnp.einsum("nqhd,nkhd->nhqk", query, key).astype(jnp.float32)
        scores /= math.sqrt(features // heads)
        if self.design.is_relative:
            table = self.param("distances", small_normal, (_BUCKETS, heads))
            scores += jnp.take(table.T, _buckets(x.shape[1]), axis=1, mode="clip")[None]
        weights = jax.nn.softmax(scores + jnp.where(mask, 0, _MASKED)[:, None, None])
        mixed = jnp.einsum("nhqk,nkhd->nqhd", weights.astype(x.dtype), value)
        return linear(mixed.reshape(x.shape), features, "proj")

    @nn.nowrap
    def flops_without_weights(self, x: Array, mask: Array) -> int:
        return 4 * x.shape[1] ** 2 * x.shape[2]


class Residual(nn.Module):
    """A post-norm residual layer: norm(x + gate * branch(x))."""

    branch: nn.Module
    epsilon: float

    def setup(self) -> None:
        self.norm = _layer_norm(self.epsilon)

    def __call__(self, x: Tokens, mode: Mode, gate: Array | float = 1.0) -> Tokens:
        tokens, needs_mask = x["tokens"], isinstance(self.branch, Attention)
        y = self.branch(tokens, x["mask"]) if needs_mask else self.branch(tokens)
        if "on_activation" in mode.noise.touches:
            # Every token gets the same noise, so that the length of the padding cannot matter.
            key, depth = self.make_rng("noise"), jnp.asarray(mode.depth)
            y = jax.vmap(lambda token: mode.noise.on_activation(key, token, depth), 1, 1)(y)
        summed = tokens + jnp.asarray(gate, y.dtype).reshape(-1, 1, 1) * y
        return self.skip(x | {"tokens": summed}, mode)

    def skip(self, x: Tokens, mode: Mode) -> Tokens:
        return x | {"tokens": self.norm(x["tokens"]).astype(x["tokens"].dtype)}


class Pooling(nn.Module):
    """Makes one vector of a text's tokens."""

    kind: str

    @nn.compact
    def __call__(self, x: Tokens, mode: Mode) -> Array:
        tokens, mask = x["tokens"], x["mask"][..., None].astype(x["tokens"].dtype)
        if self.kind == "mean":
            return (tokens * mask).sum(axis=1) / jnp.maximum(mask.sum(axis=1), 1)
        if self.kind == "max":
            return (tokens + (1 - mask) * _MASKED).max(axis=1)
        if self.kind == "first":
            return tokens[:, 0]
        activation = jnp.tanh if self.kind == "tanh" else nn.relu
        return activation(linear(tokens[:, 0], tokens.shape[-1], "dense"))


def _buckets(length: int) -> np.ndarray:
    """Numbers the distance from each token to each other, as T5 does (Raffel et al., 2020)."""
    ahead, half = np.arange(length) - np.arange(length)[:, None], _BUCKETS // 2
    exact, distance = half // 2, abs(ahead)
    growth = np.log(np.maximum(distance, 1) / exact) / math.log(_FARTHEST / exact)
    far = np.minimum(exact + (growth * (half - exact) + 1e-6).astype(int), half - 1)
    return np.int32(half * (ahead > 0) + np.where(distance < exact, distance, far))  # type: ignore[return-value]


def _build(architecture: Options) -> Network:
    design, epsilon = Design.named(architecture.model), architecture.norm_epsilon or _EPSILON
    stages: dict[str, list[tuple[nn.Module, int]]] = {
        "stem": [(Embeddings(design, epsilon, architecture.dtype), 1)]
    }
    for number in range(1, design.blocks + 1):
        branches = Attention(design), MLP(design.hidden, swiglu=False)
        stages[f"block{number}"] = [(Residual(branch, epsilon), 1) for branch in branches]
    return Network.of(stages).closed_by(Pooling(design.pooling))


BERTS = Family(
    names=NAMES,
    examples=(),
    build=_build,
    kinds=("text",),
    has_layer_norm=True,
    standardises_inputs=False,
    fine_tuning_factor=0.15,
    fine_tuning_epochs=3,
    import_weights=bert_weights.as_variables,
)
