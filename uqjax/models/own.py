"""A user's own Linen or NNX modules as a `Network`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Set
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import keystr

from uqjax.errors import InputError
from uqjax.inputs.layout import Layout
from uqjax.machine.stacking import stack
from uqjax.models.activations import Activations
from uqjax.models.layer import Layer
from uqjax.models.model import Model, Traits
from uqjax.models.modules import Mode
from uqjax.models.network import OUTPUT, Network, Stage
from uqjax.models.noise import Variables
from uqjax.models.own_stages import (
    Frozen,
    Residual,
    adapted,
    hidden_stage,
    is_nnx,
    modules_of,
    stage_variables,
)

OWN, ON_A_TRUNK = "own", " on a trunk"
_TRAITS = Traits(
    trains_long_on_little=False,
    needs_code=True,
    standardises_inputs=False,
    adds_output_layer=False,
    has_even_depths=False,
    has_known_cost=False,
    takes_symbolic_batch=False,  # A module may call `len(x)`.
)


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
        modules = [module for stage in stages for module in modules_of(stage)]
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
        modules: dict[str, Any] = {"trunk": Frozen(self.trunk)} if self.trunk else {}
        for number, stage in enumerate(self.stages[:-1], start=1):
            modules[f"stage{number}"] = hidden_stage(stage, number)
        modules[OUTPUT] = adapted(self.stages[-1])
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
        if isinstance(asked, int) and asked == default:
            return min(asked, len(self.stages) - 2)
        return asked

    def __repr__(self) -> str:
        return f"your own modules ({self.description})"

    @property
    def has_trunk(self) -> bool:
        return self.trunk is not None

    def trunk_variables(self) -> Variables:
        return {"trunk": stack([Frozen(self.trunk).variables()])} if self.trunk else {}

    def trained_variables(self, weights: Any, shapes: Variables) -> Variables:
        """Takes the user's own trained weights: those of one module, or a list for the stages."""
        weights = weights if isinstance(weights, list | tuple) else [weights]
        if len(weights) != len(self.stages):
            raise InputError(f"init must be a list with the weights of {len(self.stages)} stages.")
        found = self.trunk_variables()
        layers = self._network.layers[1:] if self.has_trunk else self._network.layers
        for number, (layer, stage, own) in enumerate(
            zip(layers, self.stages, weights, strict=True)
        ):
            given = stack([stage_variables(stage, own)])
            have, need = (
                {keystr(path): x.shape[1:] for path, x in jax.tree.leaves_with_path(tree)}
                for tree in (given, shapes[layer.name])
            )
            if wrong := sorted(name for name in have | need if have.get(name) != need.get(name)):
                ours, theirs = (each.get(wrong[0], "missing") for each in (have, need))
                raise InputError(
                    f"In stage {number + 1}, {wrong[0]} is {ours} in init and {theirs} in the "
                    "module."
                )
            leaves, structure = jax.tree.flatten(shapes[layer.name])
            cast = (x.astype(s.dtype) for x, s in zip(jax.tree.leaves(given), leaves, strict=True))
            found[layer.name] = jax.tree.unflatten(structure, cast)
        return found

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
        is_linen = all(isinstance(m, nn.Module) for s in self.stages for m in modules_of(s))
        if "output_layer" in hooks or ("wrap_layer" in hooks and not is_linen):
            raise InputError(f"{method} replaces layers, which it cannot do in {self}.")

    def inherited_layers(self, shapes: Variables, *, new_output: bool) -> Variables:
        return shapes | ({OUTPUT: None} if new_output else {})


def _check_module(module: Any) -> None:
    if is_nnx(module):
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
