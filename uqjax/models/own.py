"""A user's own Linen or NNX modules as a `Network`."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Set
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import KeyPath, keystr

from uqjax.errors import InputError
from uqjax.inputs.layout import Layout
from uqjax.machine.stacking import is_key, stack
from uqjax.models.activations import Activations, is_float, perturb_floats
from uqjax.models.dense_inputs import DenseInputs
from uqjax.models.layer import Layer
from uqjax.models.model import Model, Traits
from uqjax.models.modules import Mode
from uqjax.models.network import OUTPUT, Network, Stage
from uqjax.models.noise import Variables

OWN, ON_A_TRUNK = "own", " on a trunk"
# The usual names of a Linen module's switch, and the value of each that means training.
_SWITCHES = {"train": True, "training": True, "is_training": True, "deterministic": False}
_RNG_STREAMS = ("dropout", "stochastic_depth")
_TRAITS = Traits(
    trains_long_on_little=False,
    needs_code=True,
    standardises_inputs=False,
    adds_output_layer=False,
    has_even_depths=False,
    has_known_cost=False,
    takes_symbolic_batch=False,  # A module may call `len(x)`.
)


@dataclasses.dataclass(frozen=True)
class Residual:
    """Marks a module in your list of stages as a residual branch: `x + branch(x)`.

    MCSD drops such branches, and the tree sampler skips their work. `branch` is a Linen module,
    or a function that builds an NNX module. It must keep the shape of its input.

    If `x` is a dict or tuple of arrays, the branch returns what to add to some of them. An entry
    that it leaves out, or gives as None, passes through unchanged.
    """

    branch: Any


@dataclasses.dataclass(frozen=True, eq=False)
class OwnArchitecture(Model):
    """The user's modules, in the place of a built-in `Architecture`.

    Attributes:
        description: The modules' names, which is all that a run stores of them.
        stages: The modules in order, ending in the outputs. Empty until a run is given them again.
        trunk: A trained function that comes before the stages, and stays frozen.
    """

    description: str
    stages: tuple[Any, ...] = ()
    trunk: Callable[[Array], Activations] | None = None
    model = OWN

    @classmethod
    def of(cls, network: Any, trunk: Callable[[Array], Activations] | None) -> Self:
        """Checks the `network` and `trunk` that `fit` or `load` was given."""
        stages = tuple(network) if isinstance(network, list | tuple) and network else (network,)
        modules = [stage.branch if isinstance(stage, Residual) else stage for stage in stages]
        for module in modules:
            _check_module(module)
        if isinstance(stages[-1], Residual):
            raise InputError("The last stage gives the outputs, so it cannot be a Residual.")
        if not (trunk is None or callable(trunk)):
            raise InputError("trunk must be a function from inputs to features.")
        names = ", ".join(getattr(m, "__name__", type(m).__name__) for m in modules)
        return cls(names + (ON_A_TRUNK if trunk else ""), stages, trunk)

    @property
    def traits(self) -> Traits:
        return _TRAITS

    @property
    def settings(self) -> dict[str, Any]:
        return {"model": OWN}

    def as_request(self) -> dict[str, Any]:
        return {"model": self}

    def as_stored(self) -> dict[str, Any]:
        return self.settings | {"modules": self.description}

    def network(self, num_outputs: int, output_layer: nn.Module | None = None) -> Network:
        return self._network

    @functools.cached_property
    def _network(self) -> Network:
        modules: dict[str, Any] = {"trunk": _Frozen(self.trunk)} if self.trunk else {}
        for number, stage in enumerate(self.stages[:-1], start=1):
            modules[f"stage{number}"] = _hidden_stage(stage, number)
        modules[OUTPUT] = _adapted(self.stages[-1])
        last_hidden = max(1, len(modules) - 2)
        stages = (
            Stage(name, (Layer(name, module, 1, position, last_hidden),))
            for position, (name, module) in enumerate(modules.items())
        )
        return Network(tuple(stages), is_one_module=len(self.stages) == 1)

    def head_depth(self, asked: int | str | None, default: int | str | None) -> int | str | None:
        """Returns where to split. A `default` is lowered if it would leave no trunk."""
        if self.trunk:
            return len(self.stages) - 1
        if asked is not None and len(self.stages) == 1:
            raise InputError(
                "Members can share only a part of the network. Give your modules as a list of "
                "stages, or a trained function as trunk=."
            )
        return (
            min(asked, len(self.stages) - 2)
            if isinstance(asked, int) and asked == default
            else asked
        )

    def __repr__(self) -> str:
        return f"your own modules ({self.description})"

    @property
    def has_trunk(self) -> bool:
        return self.trunk is not None

    def trunk_variables(self) -> Variables:
        return {"trunk": stack([_Frozen(self.trunk).variables()])} if self.trunk else {}

    def check_inputs(self, layout: Layout) -> None:
        """Refuses nothing, because only running the modules can tell."""

    def refuses_floats(self, shape: tuple[int, ...]) -> bool:
        """Whether the first stage takes examples of this shape as integers, and not as floats."""
        first = self._network.layers[0]

        def takes(dtype: type) -> bool:
            def run(x: Array) -> Any:
                return first.apply(first.init(jax.random.key(0), x), x, Mode(), jnp.ones(1))

            try:
                jax.eval_shape(run, jax.ShapeDtypeStruct((2, *shape), dtype))
            except (ValueError, TypeError, IndexError):
                return False
            return True

        return not takes(np.float32) and takes(np.int32)

    def check_hooks(self, method: str, hooks: Set[str], head: Network) -> None:
        if ("gate" in hooks and not head.num_blocks) or (
            "on_activation" in hooks and len(head.stages) == 1
        ):
            raise InputError(
                f"{method} acts between the stages of a network. Give your modules as a list, "
                "with each residual branch in uqjax.layers.Residual. Or put the noise inside your "
                "module with uqjax.layers, and sample it with uqjax.monte_carlo."
            )
        is_linen = all(isinstance(getattr(s, "branch", s), nn.Module) for s in self.stages)
        if "output_layer" in hooks or ("wrap_layer" in hooks and not is_linen):
            raise InputError(f"{method} replaces layers, which it cannot do in {self}.")

    def inherited_layers(self, shapes: Variables, *, new_output: bool) -> Variables:
        return shapes | ({OUTPUT: None} if new_output else {})


def _check_module(module: Any) -> None:
    if _is_nnx(module):
        raise InputError(
            "Each member needs its own first weights, so pass the NNX class or a function "
            "that builds it: lambda rngs: Head(rngs=rngs)."
        )
    if isinstance(module, type) and issubclass(module, nn.Module):
        raise InputError(f"Pass an instance of the Linen module: {module.__name__}().")
    if (
        callable(module)
        and not isinstance(module, nn.Module)
        and "x" in inspect.signature(module).parameters
    ):
        raise InputError(
            "A plain function cannot be a stage. Put it into a module: "
            "nn.Sequential([nn.Dense(64), nn.relu])."
        )
    if not callable(module):
        raise InputError(
            "network must be a model's name, an Architecture, a Linen module, a function from "
            f"nnx.Rngs to an NNX module, or a list of such modules. It holds {module!r}."
        )


def _adapted(module: Any) -> Any:
    if isinstance(module, nn.Module):
        return _Linen(module)
    from uqjax.models.own_nnx import NNXAdapter

    return NNXAdapter(module)


def _hidden_stage(stage: Any, number: int) -> Any:
    if isinstance(stage, Residual):
        return _Branch(_adapted(stage.branch), number)
    return _Hidden(_adapted(stage), number)


# Each class below has `init` and `apply`, which a `Layer` calls as it would on a Linen module.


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
    """Runs a `Residual` stage: `x + gate * branch(x)`."""

    def apply(
        self, variables: Variables, x: Activations, mode: Mode, gate: Any = 1, **opts: Any
    ) -> Any:
        if opts.get("method") == "skip":
            return self.skip(x)
        branch, updates = super().apply(variables, x, mode, **opts)
        changes = dict(jax.tree.leaves_with_path(branch))
        self._check(dict(jax.tree.leaves_with_path(x)), changes)

        def add(path: KeyPath, leaf: Array) -> Array:
            if path not in changes:
                return leaf
            factor = jnp.asarray(gate, leaf.dtype).reshape(-1, *[1] * (leaf.ndim - 1))
            return leaf + factor * changes[path]

        return jax.tree.map_with_path(add, x), updates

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
                    f"shape {leaf.shape[1:]} into {change.shape[1:]}."
                )

    def skip(self, x: Activations) -> Activations:
        return x


@dataclasses.dataclass(frozen=True, eq=False)
class _Frozen:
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
        if _is_nnx(trunk):
            trunk.eval()
        return trunk(x), {}


def _is_weight(leaf: Any) -> bool:
    """Whether a leaf is an array of numbers, as opposed to a PRNG key or a Python value."""
    return isinstance(leaf, Array | np.ndarray) and not is_key(leaf)


def _is_nnx(value: Any) -> bool:
    nnx = sys.modules.get("flax.nnx")  # A program that has an NNX module has imported flax.nnx.
    return nnx is not None and isinstance(value, nnx.Module)
