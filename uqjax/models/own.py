"""A user's own Linen or NNX modules as a `Network`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from flax import nnx
from jax import Array

from uqjax.errors import InputError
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
        if isinstance(self.head, nnx.Module):
            raise InputError(
                "Each member needs its own first weights, so pass the NNX class or a function "
                "that builds it: lambda rngs: Head(rngs=rngs)."
            )
        if not callable(self.head) or not (self.trunk is None or callable(self.trunk)):
            raise InputError(
                "network must be a model's name, an Architecture, a Linen module or a function "
                "from nnx.Rngs to an NNX module; and trunk must be callable."
            )

    @functools.cached_property
    def network(self) -> Network:
        head = (_Linen if isinstance(self.head, nn.Module) else _NNX)(self.head)
        modules: dict[str, Any] = {"trunk": _Frozen.of(self.trunk)} if self.trunk else {}
        modules[OUTPUT] = head
        layers = (Layer(name, modules[name], start=i) for i, name in enumerate(modules))
        return Network(tuple(Stage(layer.name, (layer,)) for layer in layers))

    def trunk_variables(self) -> Variables:
        leaves = jax.tree.leaves(_as_pytree(self.trunk))
        frozen = {str(i): jax.numpy.asarray(leaf)[None] for i, leaf in enumerate(leaves)}
        return {"trunk": {"params": {}, "frozen": frozen}} if self.trunk else {}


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
class _NNX:
    build: Callable[..., nnx.Module]

    def init(self, key: Array, x: Array, mode: Mode) -> Variables:
        module = self.build(rngs=nnx.Rngs(key))
        return {"params": _state(module, nnx.Param), "batch_stats": _state(module, nnx.BatchStat)}

    def apply(self, variables: Variables, x: Array, mode: Mode, *, rngs: Any, mutable: Any) -> Any:
        # Built anew for the sake of its dropout keys; the compiler drops the unused weights.
        rngs = nnx.Rngs(0 if mode.key is None else mode.key)
        module: Any = self.build(rngs=rngs)
        nnx.update(module, variables["params"])
        nnx.update(module, variables["batch_stats"])
        (module.train if mode.batch_stats else module.eval)()
        takes_rngs = mode.batch_stats and "rngs" in inspect.signature(module.__call__).parameters
        outputs = module(x, rngs=rngs) if takes_rngs else module(x)
        return outputs, {"batch_stats": _state(module, nnx.BatchStat)} if mutable else {}


@dataclasses.dataclass(frozen=True, eq=False)
class _Frozen:
    """A function whose arrays are variables, so that they are not compiled into programs."""

    structure: Any
    shapes: tuple[jax.ShapeDtypeStruct, ...]

    @classmethod
    def of(cls, trunk: Any) -> "_Frozen":
        leaves, structure = jax.tree.flatten(_as_pytree(trunk))
        return cls(structure, tuple(jax.eval_shape(lambda: leaves)))

    def init(self, key: Array, x: Array, mode: Mode) -> Variables:
        zeros = (jax.numpy.zeros(shape.shape, shape.dtype) for shape in self.shapes)
        return {"params": {}, "frozen": {str(i): leaf for i, leaf in enumerate(zeros)}}

    def apply(self, variables: Variables, x: Array, mode: Mode, *, rngs: Any, mutable: Any) -> Any:
        leaves = (variables["frozen"][str(i)] for i in range(len(self.shapes)))
        trunk = jax.tree.unflatten(self.structure, leaves)
        if isinstance(trunk, nnx.Module):
            trunk.eval()
        return trunk(x), {}


def _as_pytree(trunk: Any) -> Any:
    is_leaf = trunk is not None and jax.tree_util.all_leaves([trunk])
    return jax.tree_util.Partial(trunk) if is_leaf else trunk


def _state(module: nnx.Module, kind: Any) -> Variables:
    return nnx.to_pure_dict(nnx.state(module, kind))
