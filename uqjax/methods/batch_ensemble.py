"""BatchEnsemble (Wen, Tran and Ba, 2020)."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from uqjax.errors import InputError
from uqjax.methods.base import Method
from uqjax.methods.plan import Plan
from uqjax.models.noise import Noise, Variables
from uqjax.options import option

# A collection that tells each layer whose factors to use. Without it, they are the first member's.
_TURN = "turn"


def _with_turn(variables: Variables, **turn: Any) -> Variables:
    layers = (path[:-1] for path in flatten_dict(variables["params"]) if path[-1] == "in_factors")
    return variables | {_TURN: unflatten_dict({(*layer, "of"): turn for layer in layers})}


@dataclasses.dataclass(frozen=True)
class MembersTakeTurns(Noise):
    """In training, example n of a batch goes to member n mod K."""

    def on_variables(self, key: Array, variables: Variables) -> Variables:
        return _with_turn(variables, each_example=True)


@dataclasses.dataclass(frozen=True)
class OneMember(Noise):
    """At prediction, all examples of a pass go to the same member."""

    name_when_off = "first member"

    num_networks: int

    def on_network(self, index: Array, variables: Variables) -> Variables:
        return _with_turn(variables, member=index)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BatchEnsemble(Method):
    """An ensemble in one network, whose members share every kernel W.

    Member k has the kernel `W * outer(r[k], s[k])` in each layer. It scales the layer's inputs by
    `r[k]` and its outputs by `s[k]`, so the members train together, on their shares of a batch.
    """

    name = "batch_ensemble"

    ensemble_size: int = option(4, "the members that share one network, K", low=2, below=1001)
    factor_std: float | None = option(
        None,
        "the spread of new factors around 1; by default 0.1, or 0.03 on another method's weights",
        low=0,
        candidates=(0.1, 0.25, 0.5),
    )

    def default_settings(self, is_trained: bool) -> dict[str, Any]:
        # The paper's 0.5 takes long training to overcome, and would undo what trained kernels know.
        return {"factor_std": 0.03 if is_trained else 0.1}

    def check_plan(self, plan: Plan) -> None:
        size = self.ensemble_size
        if not any(path[-1] == "in_factors" for path in flatten_dict(plan.shapes["params"])):
            raise InputError("batch_ensemble acts on nn.Dense and nn.Conv, and found neither.")
        if not plan.num_steps and not plan.is_same_as_init("ensemble_size", "factor_std"):
            raise InputError("batch_ensemble must train its factors, so use at least 1 epoch.")
        if plan.num_steps and plan.settings["batch_size"] < size:
            raise InputError(
                f"Each of the {size} members needs an example of every batch. Raise batch_size "
                f"to {size} or more, or lower ensemble_size."
            )
        if self.num_members > 1 and self.head_depth is None:
            warnings.warn(
                f"This trains {self.num_members} separate networks of {size} members each. For one "
                f"network, give ensemble_size={self.num_members} and leave out num_members.",
                stacklevel=2,
            )

    def wrap_layer(self, layer: nn.Module, x: Array, call: Callable[[Array], Array]) -> Array:
        turn: Any = layer.get_variable(_TURN, "of", {})
        members = jnp.full(1, turn.get("member", 0))
        if "each_example" in turn:
            members = jnp.arange(len(x)) % self.ensemble_size

        def around_one(key: Array, shape: tuple[int, ...]) -> Array:
            return 1 + (self.factor_std or 0) * jax.random.normal(key, shape)

        def own(name: str, initialise: Callable[..., Array], like: Array) -> Array:
            rows = layer.param(name, initialise, (self.ensemble_size, like.shape[-1]))[members]
            dtype = jnp.result_type(like, float)  # The user's first layer may get whole numbers.
            return jnp.expand_dims(rows, range(1, like.ndim - 1)).astype(dtype)

        y = call(x * own("in_factors", around_one, x))
        y *= own("out_factors", around_one, y)
        return y + own("biases", nn.initializers.zeros, y) if layer.use_bias else y

    def training_noise(self) -> Noise:
        return MembersTakeTurns()

    def sampling_noise(self) -> Noise:
        return OneMember(self.ensemble_size)
