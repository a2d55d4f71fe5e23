"""A network as a tuple of named stages, applied purely."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from uqjax.errors import InputError
from uqjax.machine.stacking import length, stack, take
from uqjax.models.activations import Activations, cast_floats
from uqjax.models.layer import Layer
from uqjax.models.modules import Mode, Output, PooledInto
from uqjax.models.noise import Noise, Variables

HIDDEN, OUTPUT = "hidden", "output"


def pooled(x: Array) -> Array:
    """Averages over any spatial axes."""
    return x.mean(axis=range(1, x.ndim - 1))


@dataclasses.dataclass(frozen=True)
class Stage:
    """Consecutive layers. A network can be split before any stage."""

    name: str
    layers: tuple[Layer, ...]


@dataclasses.dataclass(frozen=True)
class Network:
    """An architecture without variables. It is hashable, so it can be static under `jit`.

    Variables are `{layer name: Flax variables}`. A network reads only its own layers' entries.
    What passes between layers is any pytree of arrays, of which only the floats get `dtype`.

    Attributes:
        pools: Whether it ends by averaging over space. A trunk does so if its head would begin
            with that, which keeps cached features small.
        gives_maps: Whether its outputs are for each pixel, so that nothing is averaged.
        is_one_module: Whether it is one module of the user's, apart from any frozen trunk.
    """

    stages: tuple[Stage, ...]
    dtype: str = "float32"
    pools: bool = False
    gives_maps: bool = False
    is_one_module: bool = False

    @classmethod
    def of(cls, stages: Mapping[str, Sequence[tuple[nn.Module, int]]]) -> Self:
        """Numbers the hidden layers, given for each stage as (module, count) pairs."""
        total = sum(count for modules in stages.values() for _, count in modules)
        built, start = [], 0
        for name, modules in stages.items():
            layers: list[Layer] = []
            for module, count in modules:
                if count:
                    layers.append(
                        Layer(f"{name}_{len(layers)}", module, count, start, max(1, total - 1))
                    )
                start += count
            built.append(Stage(name, tuple(layers)))
        return cls(tuple(built))

    @property
    def layers(self) -> tuple[Layer, ...]:
        return tuple(layer for stage in self.stages for layer in stage.layers)

    @property
    def num_blocks(self) -> int:
        return sum(layer.count for layer in self.layers if layer.is_residual)

    def closed_by(self, module: nn.Module) -> Self:
        """Ends the last stage with a layer. The others keep their depths, and it has depth 1."""
        *stages, last = self.stages
        position = last.layers[-1].start + last.layers[-1].count
        layer = Layer(f"{last.name}_{len(last.layers)}", module, 1, position, position)
        return dataclasses.replace(self, stages=(*stages, Stage(last.name, (*last.layers, layer))))

    def with_hidden(self, module: nn.Module) -> Self:
        """Adds a last hidden stage. The other layers keep their depths, and it has depth 1."""
        position = self.layers[-1].start + self.layers[-1].count
        hidden = Stage(HIDDEN, (Layer(HIDDEN, module, 1, position, position),))
        return dataclasses.replace(self, stages=(*self.stages, hidden))

    def with_output(self, features: int) -> Self:
        return self.ending_in(Output(features))

    def without_output(self) -> Self:
        """Returns a network that gives what this one's output layer sees."""
        *hidden, last = self.stages
        (layer,) = last.layers
        if isinstance(layer.module, nn.Module):
            layer = dataclasses.replace(layer, module=PooledInto(None))
        else:  # The user's last module may have hidden layers of its own.
            module = dataclasses.replace(layer.module, gives_features=True)
            layer = dataclasses.replace(layer, module=module)
        return dataclasses.replace(self, stages=(*hidden, Stage(last.name, (layer,))))

    def with_wrapped_head(self, head: int | str | None, wrapper: Any) -> Self:
        """Returns a network whose head runs its dense and conv layers through `wrapper`."""
        trunk, wrapped = self.split(head)
        stages = (
            Stage(stage.name, tuple(dataclasses.replace(x, wrapper=wrapper) for x in stage.layers))
            for stage in wrapped.stages
        )
        return dataclasses.replace(self, stages=(*trunk.stages, *stages))

    def ending_in(self, module: nn.Module) -> Self:
        """Adds `module` as the output stage."""
        last = self.layers[-1]
        output = Layer(OUTPUT, module, 1, last.start + last.count, last.last_hidden)
        return dataclasses.replace(self, stages=(*self.stages, Stage(OUTPUT, (output,))))

    def split(self, head: int | str | None) -> tuple[Self, Self]:
        """Returns a trunk and a head, with `head(trunk(x))` equal to the whole.

        Args:
            head: K for SE-K, the last K stages plus the output layer; or the name of the
                head's first stage; or None for an empty trunk.
        """
        names = [stage.name for stage in self.stages]
        if head is None:
            index = 0
        elif head in names:
            index = names.index(str(head))
        elif head in range(len(names)):
            index = len(names) - 1 - int(head)
        else:
            raise InputError(
                f"head_depth must be 0 to {len(names) - 1}, or one of this model's stages "
                f"({', '.join(names)}), not {head!r}."
            )
        # The output layer averages in float32, which a trunk in bfloat16 would not.
        is_plain_output = isinstance(self.stages[index].layers[0].module, Output | PooledInto)
        pools = names[index] == HIDDEN or (is_plain_output and self.dtype == "float32")
        return (
            dataclasses.replace(
                self, stages=self.stages[:index], pools=pools and not self.gives_maps
            ),
            dataclasses.replace(self, stages=self.stages[index:]),
        )

    def select(self, variables: Variables) -> Variables:
        """Returns the entries that belong to this network's layers."""
        return {layer.name: variables[layer.name] for layer in self.layers}

    def to_flax(self, variables: Variables) -> Variables:
        """Rearranges variables as Flax has them: by collection, then by block, and unstacked."""
        if self.is_one_module:
            return take(variables[OUTPUT], 0)
        flax: Variables = {}
        for layer, names in self._block_names():
            for collection, tree in variables[layer.name].items():
                blocks = {name: take(tree, copy) for copy, name in enumerate(names)}
                flax[collection] = flax.get(collection, {}) | blocks
        return flax

    def from_flax(self, flax: Variables) -> Variables:
        """Undoes `to_flax`. Collections may have been added."""
        if not (isinstance(flax, Mapping) and "params" in flax):
            raise InputError(f"A method's hook must return variables, not {type(flax).__name__}.")
        if self.is_one_module:
            return {OUTPUT: stack([flax])}
        known = {name for _, names in self._block_names() for name in names}
        for collection, blocks in flax.items():
            is_by_layer = isinstance(blocks, Mapping) and known.issuperset(blocks)
            if not (is_by_layer and all(isinstance(each, Mapping) for each in blocks.values())):
                raise InputError(
                    f"The collection {collection!r} must be arranged like 'params', with a dict "
                    f"for some of the layers: {', '.join(sorted(known))}."
                )
            for _, names in self._block_names():
                if 0 < len(blocks.keys() & names) < len(names):
                    raise InputError(
                        f"The collection {collection!r} must have all or none of "
                        f"{', '.join(names)}, because these blocks run as one loop."
                    )
        return {
            layer.name: {"params": {}}
            | {
                collection: stack([blocks[name] for name in names])
                for collection, blocks in flax.items()
                if names[0] in blocks
            }
            for layer, names in self._block_names()
        }

    def _block_names(self) -> Iterator[tuple[Layer, list[str]]]:
        """Yields each layer, with the names of its copies: `stem`, `stage1_0`, `stage1_1`, ..."""
        for stage in self.stages:
            is_alone = sum(layer.count for layer in stage.layers) == 1
            for layer in stage.layers:
                first = layer.start - stage.layers[0].start
                numbers = range(first, first + layer.count)
                yield layer, [stage.name if is_alone else f"{stage.name}_{n}" for n in numbers]

    def init(self, key: Array, x: Activations) -> Variables:
        variables = {}
        x = cast_floats(x, self.dtype)
        for layer in self.layers:
            variables[layer.name] = layer.init(key, x)
            x, _ = layer.apply(variables[layer.name], x, Mode(), jnp.ones(layer.count))
        return variables

    def gates(self, mode: Mode, batch_size: int) -> dict[str, Array]:
        """Draws each layer's factors on its residual branches from `mode.key`."""
        return {
            layer.name: layer.gates(mode if layer.is_residual else Mode(), batch_size)
            for layer in self.layers
        }

    def apply(
        self,
        variables: Variables,
        x: Activations,
        mode: Mode = Mode(),
        gates: Mapping[str, Array] | None = None,
    ) -> tuple[Activations, Variables]:
        """Returns the output, and the variables with any new BatchNorm statistics.

        `gates` replaces the layer-drop masks that `mode.key` would draw.
        """
        gates = self.gates(mode, length(x)) if gates is None else gates
        x = cast_floats(x, self.dtype)
        updated = {}
        for layer in self.layers:
            x, updated[layer.name] = layer.apply(variables[layer.name], x, mode, gates[layer.name])
        return pooled(x) if self.pools else x, updated

    def squared_norm(self, variables: Variables, noise: Noise) -> Array:
        """Sums the squared kernels, which weight decay acts on: Eq. 12 of the MCSD paper."""
        total = jnp.zeros(())
        for layer in self.layers:
            for path, leaf in jax.tree.leaves_with_path(variables[layer.name]["params"]):
                if getattr(path[-1], "key", None) == "kernel":
                    squares = jnp.square(leaf).reshape(layer.count, -1).sum(axis=1)
                    if layer.is_residual and path[0].key != "shortcut":
                        squares *= noise.decay_factor(layer.depths)
                    total += squares.sum()
        return total
