"""A user's NNX module, with the two methods that a `Layer` calls on a Linen module.

It is imported only on use: `flax.nnx` relies on JAX's internals, and a new JAX can break it.
"""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

from flax import nnx
from jax import Array, lax

from uqjax.models.activations import Activations
from uqjax.models.dense_inputs import DenseInputs
from uqjax.models.modules import Mode
from uqjax.models.noise import Variables

_NNX_STATE = {
    "params": nnx.Param,
    "batch_stats": nnx.BatchStat,
    "constants": nnx.Not(nnx.Any(nnx.Param, nnx.BatchStat, nnx.RngState)),
}


@dataclasses.dataclass(frozen=True, eq=False)
class NNXAdapter:
    """Runs an NNX module. With `gives_features`, it returns the input of its last dense layer."""

    build: Callable[..., nnx.Module]
    gives_features: bool = False

    def init(self, key: Array, x: Activations, mode: Mode) -> Variables:
        return variables_of(self._built(nnx.Rngs(key)))

    def _built(self, rngs: nnx.Rngs) -> Any:
        builder: Any = getattr(self.build, "func", self.build)  # That of a functools.partial.
        # The signature of an NNX class is that of its metaclass, which takes anything.
        signature = inspect.signature(builder.__init__ if inspect.isclass(builder) else builder)
        by_name = "rngs" in signature.parameters
        return self.build(rngs=rngs) if by_name else self.build(rngs)

    def apply(
        self, variables: Variables, x: Activations, mode: Mode, *, rngs: Any, mutable: Any
    ) -> Any:
        # Built anew for the sake of its dropout keys; the compiler drops the unused weights.
        rngs = nnx.Rngs(0 if mode.key is None else mode.key)
        module = self._built(rngs)
        for name in _NNX_STATE:
            nnx.update(module, variables.get(name, {}))
        (module.train if mode.batch_stats else module.eval)()
        takes_rngs = mode.batch_stats and "rngs" in inspect.signature(module.__call__).parameters
        dense_inputs = _watch_dense_layers(module, x) if self.gives_features else None
        outputs = module(x, rngs=rngs) if takes_rngs else module(x)
        if dense_inputs:
            outputs = dense_inputs.features
        return outputs, {"batch_stats": _state(module, nnx.BatchStat)} if mutable else {}


def variables_of(module: nnx.Module) -> Variables:
    return {name: _state(module, kind) for name, kind in _NNX_STATE.items()}


def _watch_dense_layers(module: nnx.Module, x: Activations) -> DenseInputs:
    """Has each dense layer of `module` show its input when it is called."""
    seen = DenseInputs(x)

    def multiply(inputs: Array, *arguments: Any, **options: Any) -> Array:
        seen.see(inputs)
        return lax.dot_general(inputs, *arguments, **options)

    for _, child in nnx.iter_modules(module):
        if isinstance(child, nnx.Linear):
            child.dot_general = multiply
    return seen


def _state(module: nnx.Module, kind: Any) -> Variables:
    return nnx.to_pure_dict(nnx.state(module, kind))
