"""The one trained object, whatever the method."""

from flax import struct

from uqjax.core.tasks import Task
from uqjax.data.scaling import Scaling
from uqjax.machine import stacking
from uqjax.models.architecture import Architecture, whole_network
from uqjax.models.network import Network
from uqjax.models.noise import Noise, Variables
from uqjax.models.own import OwnArchitecture


class Ensemble(struct.PyTreeNode):
    """A trained model of any method, which only `fit` and `load` make: a trunk and M heads.

    It is a pytree, so it can be an argument of a jitted function. A deep ensemble has an empty
    trunk, and by default so has a Monte Carlo method, with one head. Noise acts on the heads
    alone, which is what lets the trunk run once. Of its attributes, `num_members` and `classes`
    are public.
    """

    trunk: Variables
    heads: Variables  # Stacked on a leading axis.
    architecture: Architecture | OwnArchitecture = struct.field(pytree_node=False)
    head_depth: int | str | None = struct.field(pytree_node=False)
    noise: Noise = struct.field(pytree_node=False)
    task: Task = struct.field(pytree_node=False)
    scaling: Scaling = struct.field(pytree_node=False)

    @property
    def num_members(self) -> int:
        """The number of heads, M."""
        return stacking.length(self.heads)

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The names of the logits' columns, or None for regression."""
        return self.task.classes

    @property
    def network(self) -> Network:
        return whole_network(self.architecture, self.task.num_outputs)

    @property
    def trunk_network(self) -> Network:
        return self.network.split(self.head_depth)[0]

    @property
    def head_network(self) -> Network:
        return self.network.split(self.head_depth)[1]

    def member(self, index: int) -> Variables:
        """The variables of one whole network."""
        return self.trunk | stacking.take(self.heads, index)

    def __repr__(self) -> str:
        return (
            f"Ensemble({self.architecture.model}, {self.task.name}, "
            f"num_members={self.num_members}, head_depth={self.head_depth}, noise={self.noise})"
        )
