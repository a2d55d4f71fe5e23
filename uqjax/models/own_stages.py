"""Adapts a user's modules to what a `Layer` calls: `init` and `apply`, as on a Linen module."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.core import unfreeze
from jax import Array
from jax.tree_util import KeyPath, keystr

from uqjax.errors import InputError
from uqjax.machine.stacking import is_key
from uqjax.models.activations import Activations, is_float, perturb_floats
from uqjax.models.dense_inputs import DenseInputs
from uqjax.models.modules import Mode
from uqjax.models.noise import Variables

# The usual names of a Linen module's switch, and the value of each that means training.
_SWITCHES = {"train": True, "training": True, "is_training": True, "deterministic": False}
_RNG_STREAMS = ("dropout", "stochastic_depth")


@dataclasses.dataclass(frozen=True)
class Residual:
    """Marks a module in your list of stages as a residual branch: `x + branch(x)`.

    MCSD drops such branches, and the tree sampler skips their work. `branch` is a Linen module,
    or a function that builds an NNX module. It must keep the shape of its input, unless a module
    `shortcut` gives that shape too. With both options, the stage computes
    `activation(shortcut(x) + branch(x))`.

    If `x` is a dict or tuple of arrays, the branch returns what to add to some of them. An entry
    that it leaves out, or gives as None, passes through unchanged.
    """

    branch: Any
    shortcut: Any = None
    activation: Callable[[Any], Any] | None = None


def modules_of(stage: Any) -> list[Any]:
    if not isinstance(stage, Residual):
        return [stage]
    return [stage.branch] if stage.shortcut is None else [stage.branch, stage.shortcut]


def stage_variables(stage: Any, weights: Any) -> Variables:
    """Brings a stage's trained Linen variables or NNX module into our form."""
    if len(modules_of(stage)) == 2:
        if not (isinstance(weights, tuple | list) and len(weights) == 2):
            raise InputError(
                "In init, a Residual with a shortcut needs a pair: (branch, shortcut)."
            )
        return _joined(*(stage_variables(None, each) for each in weights))
    if is_nnx(weights):
        from uqjax.models.own_nnx import variables_of

        return variables_of(weights)
    if not isinstance(weights, Mapping):
        raise InputError(
            "init needs Linen variables or an NNX module for each stage, not "
            f"{type(weights).__name__}."
        )
    return {"params": {}} | unfreeze(dict(weights))


def adapted(module: Any) -> Any:
    if isinstance(module, nn.Module):
        return _Linen(module)
    from uqjax.models.own_nnx import NNXAdapter

    return NNXAdapter(module)


def hidden_stage(stage: Any, number: int) -> Any:
    if isinstance(stage, Residual):
        shortcut = None if stage.shortcut is None else adapted(stage.shortcut)
        return _Branch(adapted(stage.branch), number, shortcut, stage.activation)
    return _Hidden(adapted(stage), number)


@dataclasses.dataclass(frozen=True, eq=False)
class _Linen:
    """Runs a Linen module. With `gives_features`, it returns the input of its last dense layer."""

    module: nn.Module
    gives_features: bool = False

    def init(self, key: Array, x: Activations, mode: Mode) -> Variables:
        return dict(self.module.init(key, x, **self._switches(mode)))

    def apply(
        self, variables: Variables, x: Activations, mode: Mode, *, rngs: Any, mutable: Any
    ) -> Any:
        dense_inputs = DenseInputs(x)

        def watch(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            if isinstance(context.module, nn.Dense) and context.method_name == "__call__":
                dense_inputs.see(args[0] if args else kwargs["inputs"])
            return call(*args, **kwargs)

        rngs = {}
        if mode.batch_stats and mode.key is not None:
            rngs = dict(zip(_RNG_STREAMS, jax.random.split(mode.key), strict=True))
        with nn.intercept_methods(watch):
            outputs, updates = self.module.apply(
                variables, x, rngs=rngs, mutable=mutable, **self._switches(mode)
            )
        return dense_inputs.features if self.gives_features else outputs, updates

    def _switches(self, mode: Mode) -> dict[str, Any]:
        names = inspect.signature(self.module.__call__).parameters
        return {name: mode.batch_stats == on for name, on in _SWITCHES.items() if name in names}


@dataclasses.dataclass(frozen=True, eq=False)
class _Hidden:
    """Runs a stage before the last, and lets the noise act on its output."""

    adapter: Any
    number: int

    def init(self, key: Array, x: Activations, mode: Mode) -> Variables:
        return self.adapter.init(key, x, mode)

    def apply(self, variables: Variables, x: Activations, mode: Mode, **options: Any) -> Any:
        if mode.key is not None:  # Otherwise every stage would draw the same dropout masks.
            mode = dataclasses.replace(mode, key=jax.random.fold_in(mode.key, self.number))
        x, updates = self.adapter.apply(variables, x, mode, **options)
        if mode.noise.is_random:
            key, depth = options["rngs"]["noise"], jnp.asarray(mode.depth)
            x = perturb_floats(lambda own, a: mode.noise.on_activation(own, a, depth), key, x)
        return x, updates


@dataclasses.dataclass(frozen=True, eq=False)
class _Branch(_Hidden):
    """Runs a `Residual` stage. With a shortcut, each collection has an entry for both modules."""

    shortcut: Any = None
    activation: Callable[[Any], Any] | None = None

    def init(self, key: Array, x: Activations, mode: Mode) -> Variables:
        branch = self.adapter.init(key, x, mode)
        if self.shortcut is None:
            return branch
        return _joined(branch, self.shortcut.init(jax.random.fold_in(key, 1), x, mode))

    def apply(
        self, variables: Variables, x: Activations, mode: Mode, gate: Any = 1, **opts: Any
    ) -> Any:
        skips, y, of_shortcut = opts.get("method") == "skip", x, {}
        if self.shortcut is not None:
            own, variables = (_part(variables, name) for name in ("shortcut", "branch"))
            mutable = opts.get("mutable", [])
            y, of_shortcut = self.shortcut.apply(own, x, mode, rngs={}, mutable=mutable)
        if skips:
            return self.skip(y)
        branch, updates = super().apply(variables, x, mode, **opts)
        updates = updates if self.shortcut is None else _joined(updates, of_shortcut)
        return self.skip(self._added(y, branch, gate)), updates

    def _added(self, x: Activations, branch: Activations, gate: Any) -> Activations:
        changes = dict(jax.tree.leaves_with_path(branch))
        self._check(dict(jax.tree.leaves_with_path(x)), changes)

        def add(path: KeyPath, leaf: Array) -> Array:
            if path not in changes:
                return leaf
            factor = jnp.asarray(gate, leaf.dtype).reshape(-1, *[1] * (leaf.ndim - 1))
            return leaf + factor * changes[path]

        return jax.tree.map_with_path(add, x)

    def _check(self, inputs: dict[KeyPath, Array], changes: dict[KeyPath, Array]) -> None:
        stage = f"Stage {self.number} is a Residual, so it must"
        if not changes or changes.keys() - inputs.keys():
            given, returned = (
                ", ".join(f"x{keystr(p)}" for p in each) for each in (inputs, changes)
            )
            raise InputError(
                f"{stage} return what to add to its input, in the same structure. It gets {given}, "
                f"and returns {returned or 'nothing'}."
            )
        for path, change in changes.items():
            if not is_float(leaf := inputs[path]):
                raise InputError(
                    f"{stage} add only to floats, and x{keystr(path)} is {leaf.dtype}. Leave that "
                    "out of its result, or return None in its place."
                )
            if change.shape != leaf.shape:
                raise InputError(
                    f"{stage} keep the shape of its input x{keystr(path)}. It turns examples of "
                    f"shape {leaf.shape[1:]} into {change.shape[1:]}. Or give it a shortcut "
                    "to that shape."
                )

    def skip(self, x: Activations) -> Activations:
        """Ends the stage. Having this method marks it as one that can be dropped."""
        return x if self.activation is None else self.activation(x)


def _joined(branch: Variables, shortcut: Variables) -> Variables:
    parts = {"branch": branch, "shortcut": shortcut}
    return {
        collection: {name: part[collection] for name, part in parts.items() if collection in part}
        for collection in {**branch, **shortcut}
    }


def _part(variables: Variables, name: str) -> Variables:
    return {collection: both.get(name, {}) for collection, both in variables.items()}


@dataclasses.dataclass(frozen=True, eq=False)
class Frozen:
    """Runs a trained function. Its arrays are variables, so they are not compiled into programs."""

    trunk: Any

    def variables(self) -> Variables:
        leaves = enumerate(jax.tree.leaves(self.trunk))
        return {"params": {}, "frozen": {str(i): leaf for i, leaf in leaves if _is_weight(leaf)}}

    def init(self, key: Array, x: Activations, mode: Mode) -> Variables:
        return jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), self.variables())

    def apply(
        self, variables: Variables, x: Activations, mode: Mode, *, rngs: Any, mutable: Any
    ) -> Any:
        leaves, structure = jax.tree.flatten(self.trunk)
        given = variables.get("frozen", {})
        trunk = jax.tree.unflatten(structure, (given.get(str(i), a) for i, a in enumerate(leaves)))
        if is_nnx(trunk):
            trunk.eval()
        return trunk(x), {}


def _is_weight(leaf: Any) -> bool:
    """Whether a leaf is an array of numbers, as opposed to a PRNG key or a Python value."""
    return isinstance(leaf, Array | np.ndarray) and not is_key(leaf)


def is_nnx(value: Any) -> bool:
    nnx = sys.modules.get("flax.nnx")  # A program that has an NNX module has imported flax.nnx.
    return nnx is not None and isinstance(value, nnx.Module)
