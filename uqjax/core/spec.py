"""Everything that decides a model, as one frozen value."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from uqjax.core.provenance import UNKNOWN, Provenance
from uqjax.data.reading import Reading
from uqjax.errors import InputError
from uqjax.inputs import Kind, kind_of
from uqjax.inputs.scaling import Scaling
from uqjax.machine.small_programs import count_values, jit_by_size
from uqjax.methods.base import Method
from uqjax.models.architecture import Architecture, build
from uqjax.models.modules import PooledInto
from uqjax.models.network import Network
from uqjax.models.noise import Variables
from uqjax.models.own import OwnArchitecture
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
    architecture: Architecture | OwnArchitecture
    task: Task
    scaling: Scaling
    training: Training = dataclasses.field(default=Training(), compare=False)
    kept_members: int = dataclasses.field(default=0, compare=False)
    provenance: Provenance = dataclasses.field(default=UNKNOWN, compare=False)

    def with_provenance(self, **changes: Any) -> Self:
        return dataclasses.replace(self, provenance=dataclasses.replace(self.provenance, **changes))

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
    def settings(self) -> dict[str, Any]:
        """Every setting under the name of its flag, apart from the data set and `init`."""
        own = isinstance(self.architecture, OwnArchitecture)
        return (
            {"method": self.method.name}
            | values_of(self.method)
            | ({"model": self.architecture.model} if own else values_of(self.architecture))
            | values_of(self.training)
            | values_of(self.provenance.reading)
            | {
                "task": self.task.name,
                "seed": self.provenance.seed,
                "recipe": self.provenance.preset,
            }
            | {"input_mean": self.scaling.mean, "input_std": self.scaling.std}
        )

    def reading_of_new_data(self, given: Mapping[str, Any]) -> Reading:
        """Returns how to read further data. What is not `given` is as it was in training."""
        names = ("target", "header", "decimal", "merge_classes")
        trained = {name: getattr(self.provenance.reading, name) for name in names}
        return from_settings(Reading, trained | {n: v for n, v in given.items() if v is not None})

    @property
    def has_own_trunk(self) -> bool:
        """Whether the trunk is a trained function of the user's, which never trains."""
        return getattr(self.architecture, "trunk", None) is not None

    @property
    def plain_network(self) -> Network:
        """The network as the architecture has it, before the method changes anything."""
        if isinstance(self.architecture, OwnArchitecture):
            return self.architecture.network
        return build(self.architecture).with_output(self.task.num_outputs)

    @property
    def network(self) -> Network:
        network, method = self.plain_network, self.method
        if method.overrides("output_layer") and isinstance(self.architecture, Architecture):
            network = build(self.architecture).ending_in(PooledInto(method, self.task.num_outputs))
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
        return _initialise(self.network, self.scaling.shape, layers, key)

    def variable_shapes(self, network: Network | None = None) -> Variables:
        """Returns the shapes of one whole network's variables, without the method's extra ones."""
        key, network = jax.random.key(0), network or self.network
        return jax.eval_shape(lambda: _initialise(network, self.scaling.shape, None, key))

    def with_extra_variables(self, member: Variables) -> Variables:
        """Adds the collections that the method carries through training to one whole network."""
        if not self.method.overrides("extra_variables"):
            return member
        variables = self.head.to_flax(member)
        return member | self.head.from_flax(variables | self.method.extra_variables(variables))

    def output_shape(self, network: Network, examples: int = 1) -> Any:
        """Returns the shape of what the network, or its trunk, makes of some examples."""
        x = jax.ShapeDtypeStruct((examples, *self.scaling.shape), jnp.float32)
        return jax.eval_shape(network.apply, self.variable_shapes(), x)[0]


def _count_weights(*arguments: Any) -> int:
    return count_values(jax.eval_shape(lambda: _initialise(*arguments)))


@functools.partial(jit_by_size, most_values=2**20, count=_count_weights, static_argnums=(0, 1, 2))
def _initialise(
    network: Network, shape: tuple[int, ...], layers: tuple[str, ...] | None, key: Array
) -> Variables:
    variables = network.init(key, jnp.zeros((1, *shape)))
    return {name: variables[name] for name in layers or variables}
