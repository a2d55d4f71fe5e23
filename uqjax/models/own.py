"""A user's own Linen or NNX modules as a `Network`."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from uqjax.errors import InputError
from uqjax.machine.stacking import stack
from uqjax.models.layer import Layer
from uqjax.models.modules import Mode
from uqjax.models.network import OUTPUT, Network, Stage
from uqjax.models.noise import Variables

# The usual names of a Linen module's switch, and the value of each that means training.
_SWITCHES = {"train": True, "training": True, "is_training": True, "deterministic": False}
_RNG_STREAMS = ("dropout", "stochastic_depth")


@dataclasses.dataclass(frozen=True, eq=False)
class OwnArchitecture:
    """Stands where an `Architecture` would. The head ends in the task's outputs."""

    head: Any
    trunk: Callable[[Array], Array] | None = None
    model = "own"

    def __post_init__(self) -> None:
        if _is_nnx(self.head):
            raise InputError(
                "Each member needs its own first weights, so pass the NNX class or a function "
                "that builds it: lambda rngs: Head(rngs=rngs)."
            )
        if isinstance(self.head, type) and issubclass(self.head, nn.Module):
            raise InputError(f"Pass an instance of the Linen module: {self.head.__name__}().")
        if not callable(self.head) or not (self.trunk is None or callable(self.trunk)):
            raise InputError(
                "network must be a model's name, an Architecture, a Linen module or a function "
                "from nnx.Rngs to an NNX module; and trunk must be callable."
            )

    @functools.cached_property
    def network(self) -> Network:
        modules: dict[str, Any] = {"trunk": _Frozen(self.trunk)} if self.trunk else {}
        if isinstance(self.head, nn.Module):
            modules[OUTPUT] = _Linen(self.head)
        else:
            from uqjax.models.own_nnx import NNXHead

            modules[OUTPUT] = NNXHead(self.head)
        layers = (Layer(name, modules[name], start=i) for i, name in enumerate(modules))
        return Network(tuple(Stage(layer.name, (layer,)) for layer in layers))

    def trunk_variables(self) -> Variables:
        return {"trunk": stack([_Frozen(self.trunk).variables()])} if self.trunk else {}


# Each class below has the two methods that a `Layer` calls on a Linen module.


@dataclasses.dataclass(frozen=True, eq=False)
class _Linen:
    module: nn.Module

    def init(self, key: Array, x: Array, mode: Mode) -> Variables:
        return {"params": {}} | dict(self.module.init(key, x, **self._switches(mode)))

    def apply(self, variables: Variables, x: Array, mode: Mode, *, rngs: Any, mutable: Any) -> Any:
        if mode.batch_stats and mode.key is not None:
            rngs = dict(zip(_RNG_STREAMS, jax.random.split(mode.key), strict=True))
        return self.module.apply(variables, x, rngs=rngs, mutable=mutable, **self._switches(mode))

    def _switches(self, mode: Mode) -> dict[str, Any]:
        names = inspect.signature(self.module.__call__).parameters
        return {name: mode.batch_stats == on for name, on in _SWITCHES.items() if name in names}


@dataclasses.dataclass(frozen=True, eq=False)
class _Frozen:
    """A function whose arrays are variables, so that they are not compiled into programs."""

    trunk: Any

    def variables(self) -> Variables:
        leaves = enumerate(jax.tree.leaves(self.trunk))
        arrays = {str(i): leaf for i, leaf in leaves if isinstance(leaf, Array | np.ndarray)}
        return {"params": {}, "frozen": arrays}

    def init(self, key: Array, x: Array, mode: Mode) -> Variables:
        return jax.tree.map(lambda a: jax.numpy.zeros(a.shape, a.dtype), self.variables())

    def apply(self, variables: Variables, x: Array, mode: Mode, *, rngs: Any, mutable: Any) -> Any:
        leaves, structure = jax.tree.flatten(self.trunk)
        given = variables.get("frozen", {})
        trunk = jax.tree.unflatten(structure, (given.get(str(i), a) for i, a in enumerate(leaves)))
        if _is_nnx(trunk):
            trunk.eval()
        return trunk(x), {}


def _is_nnx(value: Any) -> bool:
    nnx = sys.modules.get("flax.nnx")  # Whoever has such a module has imported that.
    return nnx is not None and isinstance(value, nnx.Module)
