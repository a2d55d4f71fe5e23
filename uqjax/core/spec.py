"""Everything that decides a model, as one frozen value."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import PyTreeDef

from uqjax.core.provenance import UNKNOWN, Provenance
from uqjax.data.options import DataOptions
from uqjax.errors import InputError
from uqjax.inputs import Kind, kind_of
from uqjax.inputs.scaling import Scaling
from uqjax.machine.small_programs import count_values, jit_by_size
from uqjax.methods.base import Method
from uqjax.models.activations import Activations
from uqjax.models.model import Model
from uqjax.models.modules import PooledInto
from uqjax.models.network import Network
from uqjax.models.noise import Variables
from uqjax.options import from_settings, values_of
from uqjax.settings import Training
from uqjax.tasks import Task


@dataclasses.dataclass(frozen=True)
class Spec:
    """What `config.json` holds, and what an `Ensemble` carries.

    Two specs are equal if they predict in the same way. The last three fields are left out of
    that, so that another seed, path or number of epochs never compiles a prediction again.

    Attributes:
        scaling: The form of the inputs, and how they are normalised.
        kept_members: How many members come trained from `init`, and stay as they are.
    """

    method: Method
    architecture: Model
    task: Task
    scaling: Scaling
    training: Training = dataclasses.field(default=Training(), compare=False)
    kept_members: int = dataclasses.field(default=0, compare=False)
    provenance: Provenance = dataclasses.field(default=UNKNOWN, compare=False)

    def with_provenance(self, **changes: Any) -> Self:
        return dataclasses.replace(self, provenance=dataclasses.replace(self.provenance, **changes))

    def remembering(self, **objects: Any) -> Self:
        """Returns this spec with the given fields of its provenance's `in_memory`."""
        if self.provenance is UNKNOWN:
            return self
        held = dataclasses.replace(self.provenance.in_memory, **objects)
        return self.with_provenance(in_memory=held)

    def check_has_provenance(self) -> None:
        if self.provenance is UNKNOWN:
            raise InputError(
                "This ensemble was returned by a JAX transformation such as jit, which drops the "
                "record of its training. Use the one that fit or load returned."
            )

    @property
    def kind(self) -> Kind:
        """The kind of input, such as images or the rows of a table."""
        return kind_of(self.scaling)

    @property
    def stopping_share(self) -> float:
        """The share of the validation rows that choose an epoch."""
        training = self.training
        # In regression, the output layer that trains first keeps its best epoch.
        stops = training.keep_best or (training.linear_probe and self.task.classes is None)
        return min(training.stopping_share, 1) if stops else 0

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting under the name of its flag, apart from the data set and `init`."""
        return (
            {"method": self.method.name}
            | values_of(self.method)
            | self.architecture.settings
            | values_of(self.training)
            | values_of(self.provenance.reading)
            | {
                "task": self.task.name,
                "seed": self.provenance.seed,
                "recipe": self.provenance.preset,
            }
            | {"input_mean": self.scaling.mean, "input_std": self.scaling.std}
        )

    def reading_of_new_data(self, given: Mapping[str, Any]) -> DataOptions:
        """Returns how to read further data. What is not `given` is as it was in training."""
        names = ("target", "header", "decimal", "merge_classes", "stratify", "ignore_label")
        trained = {name: getattr(self.provenance.reading, name) for name in names}
        return from_settings(
            DataOptions, trained | {n: v for n, v in given.items() if v is not None}
        )

    @property
    def plain_network(self) -> Network:
        """The network as the architecture has it, before the method changes anything."""
        if self.task.map_size:
            seen_size = self.scaling.work_shape[:2]
            return self.architecture.map_network(self.task.output_shape, seen_size)
        return self.architecture.network(self.task.num_outputs)

    @property
    def network(self) -> Network:
        method, size = self.method, self.task.num_outputs
        network = self.plain_network
        if method.overrides("output_layer"):
            network = self.architecture.network(size, PooledInto(method, size))
        if method.overrides("wrap_layer"):
            network = network.with_wrapped_head(method.head_depth, method)
        return network

    @property
    def trunk(self) -> Network:
        return self.network.split(self.method.head_depth)[0]

    @property
    def head(self) -> Network:
        return self.network.split(self.method.head_depth)[1]

    def fresh_variables(self, key: Array, layers: tuple[str, ...] | None = None) -> Variables:
        """Initialises one whole network, or some of its layers."""
        return _initialise(self.network, _example(self.scaling), layers, key)

    def variable_shapes(self, network: Network | None = None) -> Variables:
        """Returns the shapes of one whole network's variables, without the method's extra ones."""
        key, network = jax.random.key(0), network or self.network
        example = _example(self.scaling)
        return jax.eval_shape(lambda: _initialise(network, example, None, key))

    def with_extra_variables(self, member: Variables) -> Variables:
        """Adds the collections that the method carries through training to one whole network."""
        if not self.method.overrides("extra_variables"):
            return member
        variables = self.head.to_flax(member)
        return member | self.head.from_flax(variables | self.method.extra_variables(variables))

    def output_shape(self, network: Network, examples: int = 1) -> Activations:
        """Returns the shapes of what the network, or its trunk, makes of some examples."""
        return _output_shape(self, network, examples)


@functools.lru_cache(maxsize=8)  # Tracing a transformer takes most of a second.
def _output_shape(spec: Spec, network: Network, examples: int) -> Activations:
    x = spec.scaling.prepared_shape(examples)
    return jax.eval_shape(network.apply, spec.variable_shapes(), x)[0]


# The shapes of one prepared input, flattened so that they can be a static argument.
_Example = tuple[PyTreeDef, tuple[jax.ShapeDtypeStruct, ...]]


@functools.lru_cache(maxsize=8)
def _example(scaling: Scaling) -> _Example:
    leaves, structure = jax.tree.flatten(scaling.prepared_shape())
    return structure, tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)


def _count_weights(*arguments: Any) -> int:
    return count_values(jax.eval_shape(lambda: _initialise(*arguments)))


@functools.partial(jit_by_size, most_values=2**20, count=_count_weights, static_argnums=(0, 1, 2))
def _initialise(
    network: Network, example: _Example, layers: tuple[str, ...] | None, key: Array
) -> Variables:
    structure, leaves = example
    variables = network.init(key, structure.unflatten(jnp.zeros(x.shape, x.dtype) for x in leaves))
    return {name: variables[name] for name in layers or variables}
