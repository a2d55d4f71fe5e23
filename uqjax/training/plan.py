"""Every setting of a training job, resolved."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array

from uqjax.core.ensemble import Ensemble
from uqjax.core.tasks import Task
from uqjax.data.scaling import Scaling
from uqjax.machine.stacking import stack
from uqjax.methods.base import Method
from uqjax.models.architecture import Architecture, whole_network
from uqjax.models.modules import Mode
from uqjax.models.network import Network
from uqjax.models.noise import Variables
from uqjax.models.own import OwnArchitecture
from uqjax.training.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class Phase:
    """Members that train at the same time, for the recipe's epochs."""

    members: range
    trains_trunk: bool = False


@dataclasses.dataclass(frozen=True)
class Plan:
    """`kept_members` come trained from `init`; with them or a new output, so does the trunk."""

    method: Method
    architecture: Architecture | OwnArchitecture
    recipe: Recipe
    task: Task
    scaling: Scaling
    kept_members: int = 0

    @property
    def network(self) -> Network:
        return whole_network(self.architecture, self.task.num_outputs)

    @property
    def trunk(self) -> Network:
        return self.network.split(self.method.head_depth)[0]

    @property
    def head(self) -> Network:
        return self.network.split(self.method.head_depth)[1]

    @property
    def phases(self) -> list[Phase]:
        """Algorithm 1 of the sub-ensembles paper, of which every other method is a special case."""
        phases, members = [], range(self.kept_members, self.method.num_members)
        if self.recipe.epochs == 0:
            return []
        if self.trunk.stages and not self.kept_members and not self.recipe.new_output:
            phases, members = [Phase(range(1), trains_trunk=True)], members[1:]
        if (self.recipe.heads_together or self.recipe.spread_members) and members:
            return [*phases, Phase(members)]
        return phases + [Phase(range(member, member + 1)) for member in members]

    def fresh_variables(self, key: Array, layers: tuple[str, ...] | None = None) -> Variables:
        """One whole network, or some of its layers, newly initialised."""
        return _init(self.network, self.scaling.shape, layers, key)

    def variable_shapes(self) -> Variables:
        return jax.eval_shape(self.fresh_variables, jax.random.key(0))

    def ensemble(self, trunk: Variables, heads: Variables) -> Ensemble:
        return Ensemble(
            trunk,
            heads,
            architecture=self.architecture,
            head_depth=self.method.head_depth,
            noise=self.method.sampling_noise(),
            task=self.task,
            scaling=self.scaling,
        )

    def assemble(self, members: list[Variables]) -> Ensemble:
        """The heads of these whole networks, on the first one's trunk."""
        trunk, head = self.trunk, self.head
        return self.ensemble(trunk.select(members[0]), _stack([head.select(m) for m in members]))

    def feature_shape(self) -> jax.ShapeDtypeStruct:
        """What the trunk makes of one example."""
        x = jax.ShapeDtypeStruct((1, *self.scaling.shape), jnp.float32)
        apply = functools.partial(self.trunk.apply, mode=Mode())
        return jax.eval_shape(apply, self.variable_shapes(), x)[0]


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _init(
    network: Network, shape: tuple[int, ...], layers: tuple[str, ...] | None, key: Array
) -> Variables:
    variables = network.init(key, jnp.zeros((1, *shape)))
    return {name: variables[name] for name in layers or variables}


# One compilation, where op by op there would be one for each shape.
_stack = jax.jit(stack)
