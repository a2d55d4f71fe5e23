"""The weights of a model, whatever its method."""

from typing import Any

import jax
from flax import struct

from uqjax.core.spec import Spec
from uqjax.inputs.scaling import Scaling
from uqjax.machine import stacking
from uqjax.models.network import Network
from uqjax.models.noise import Noise, Variables
from uqjax.options import check_range
from uqjax.settings import Training
from uqjax.tasks import Classification, Task

# This is one compilation, where op by op there would be one for each shape.
_stack = jax.jit(stacking.stack)
_first = jax.jit(lambda heads: stacking.take(heads, slice(1)))


class Members(struct.PyTreeNode):
    """The weights of a model of any method: a trunk and M heads.

    A deep ensemble has an empty trunk, and by default so has a Monte Carlo method, with one head.
    Noise acts on the heads alone, which is what lets the trunk run once.
    """

    trunk: Variables
    heads: Variables  # Stacked on a leading axis.
    spec: Spec = struct.field(pytree_node=False)
    # With this, the samples are what the output layer would see. A subclass cannot say so, because
    # JAX finds two dataclasses with the same fields equal, and then may run the other's program.
    _gives_features: bool = struct.field(pytree_node=False, default=False)

    def __post_init__(self) -> None:
        # Equal specs share a compiled program, which would hand the first one's record to all.
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(self.heads)):
            spec = self.spec
            bare = Spec(spec.method, spec.architecture, spec.task, spec.scaling, Training(epochs=0))
            object.__setattr__(self, "spec", bare)

    @staticmethod
    def of_members(spec: Spec, members: list[Variables]) -> "Members":
        """Puts the heads of these whole networks on the first one's trunk."""
        heads = _stack([spec.head.select(member) for member in members])
        return Members(spec.trunk.select(members[0]), heads, spec)

    @staticmethod
    def of_shapes(spec: Spec) -> "Members":
        """Returns an ensemble whose leaves are the shapes that training gives them."""
        member = jax.eval_shape(spec.with_extra_variables, spec.variable_shapes())
        members = [member] * spec.method.num_members
        return jax.eval_shape(lambda m: Members.of_members(spec, m), members).replace(spec=spec)

    @property
    def weights(self) -> "Members":
        """These members alone, so that no compiled program depends on what a subclass adds."""
        return Members(self.trunk, self.heads, self.spec, self._gives_features)

    @property
    def first_features(self) -> "Members":
        """The first member alone, whose samples are what its output layer sees."""
        heads = self.heads if self.num_members == 1 else _first(self.heads)
        return Members(self.trunk, heads, self.spec, _gives_features=True)

    @property
    def noise(self) -> Noise:
        """The method's own noise at prediction."""
        return self.spec.method.sampling_noise()

    @property
    def num_members(self) -> int:
        """The number of heads, M."""
        return stacking.length(self.heads)

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The names of the logits' columns, or None for regression."""
        return self.spec.task.classes

    @property
    def history(self) -> list[dict[str, Any]]:
        """The rows of `history.jsonl`: the loss and validation scores of each member's epochs."""
        self.spec.check_has_provenance()
        return [dict(row) for row in self.spec.provenance.history]

    def member_variables(self, index: int) -> Variables:
        """Returns one whole network as a Flax variables dict, such as `{"params": ...}`.

        For one module of your own, these are what its `apply` takes. Otherwise each collection
        has an entry for each block: `stem`, `stage1_0`, `stage1_1`, ..., `output`.
        """
        check_range("index", index, 0, self.num_members, whole=True)
        return self.network.to_flax(self.member(index))

    def member(self, index: int) -> Variables:
        """Returns one whole network's variables in the form that `Network.apply` takes."""
        return self.trunk | stacking.take(self.heads, index)

    @property
    def task(self) -> Task:
        # A classification leaves the outputs as they are.
        return Classification(()) if self._gives_features else self.spec.task

    def view_back(self, outputs: jax.Array, view: int) -> jax.Array:
        """Moves any maps that were made for a view back onto the input itself."""
        return self.spec.kind.view_back(outputs, view) if self.task.map_size else outputs

    @property
    def scaling(self) -> Scaling:
        return self.spec.scaling

    @property
    def network(self) -> Network:
        return self.spec.network.without_output() if self._gives_features else self.spec.network

    @property
    def trunk_network(self) -> Network:
        return self.network.split(self.spec.method.head_depth)[0]

    @property
    def head_network(self) -> Network:
        return self.network.split(self.spec.method.head_depth)[1]

    def __repr__(self) -> str:
        parts = self.spec.method, self.spec.architecture.model, self.task.name
        return f"{type(self).__name__}({', '.join(map(str, parts))})"
