"""One training, ready to run, and the phases that it goes through."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from uqjax.core.members import Members
from uqjax.core.provenance import key_of
from uqjax.core.spec import Spec
from uqjax.data.dataset import Dataset
from uqjax.models.noise import Variables


class Phase(NamedTuple):
    """Members that train at the same time, for so many epochs."""

    members: range
    epochs: int
    trains_trunk: bool = False


@dataclasses.dataclass(frozen=True)
class Job:
    """Everything that one training needs: its settings, its data and its starting weights.

    Attributes:
        key: The PRNG key of initialisation, data order, augmentation and noise.
        inherited: The whole networks that the first members start from.
        body: The layers that each other member starts from. Its other layers are new.
        finished: The first members as they are to end, if the method's last step must skip them.
        unseen: For that step, the numbers of the validation rows that `init` has not learned.
        reasons: Why uqjax chose the `method` or a `new_output`, where it did.
    """

    spec: Spec
    data: Dataset
    key: Array
    inherited: list[Variables]
    body: Variables
    finished: list[Variables]
    unseen: np.ndarray | None = None
    reasons: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def phases(self) -> list[Phase]:
        """Algorithm 1 of the sub-ensembles paper, of which every other method is a special case."""
        spec, training = self.spec, self.spec.training
        phases, members = [], range(spec.kept_members, spec.method.num_members)
        if training.epochs == 0:
            return []
        if spec.trunk.stages and not (
            spec.kept_members or training.new_output or spec.architecture.has_trunk
        ):
            phases, members = [Phase(range(1), training.epochs, trains_trunk=True)], members[1:]
        epochs = training.head_epochs or training.epochs
        if (training.heads_together or training.spread_members) and members:
            return [*phases, Phase(members, epochs)]
        return phases + [Phase(range(member, member + 1), epochs) for member in members]

    @property
    def steps_per_epoch(self) -> int:
        """The number of whole batches. Other examples are left over in each epoch."""
        return len(self.data.train.inputs) // self.spec.training.batch_size

    @property
    def num_steps(self) -> int:
        return self.steps_per_epoch * sum(phase.epochs for phase in self.phases)

    def with_seed(self, seed: int) -> Self:
        return dataclasses.replace(
            self, spec=self.spec.with_provenance(seed=seed), key=key_of(seed)
        )

    def initial_ensemble(self, key: Array) -> Members:
        spec, shapes, members = self.spec, self.spec.variable_shapes(), []
        for index in range(spec.method.num_members):
            start = self.inherited[index] if index < len(self.inherited) else self.body
            # A method may add weights to an inherited layer, which then needs fresh ones too.
            have = _by_place(start)
            new = tuple(
                n for n in shapes if n not in start or _by_place({n: shapes[n]}).keys() - have
            )
            fresh = spec.fresh_variables(jax.random.fold_in(key, index), new) if new else {}
            leaves = (have.get(place, leaf) for place, leaf in _by_place(fresh).items())
            member = start | jax.tree.unflatten(jax.tree.structure(fresh), leaves)
            extended = spec.with_extra_variables(member)
            if index < spec.kept_members or not spec.training.epochs:  # Its own extras still hold.
                extended = {name: layer | member[name] for name, layer in extended.items()}
            members.append(extended)
        return Members.of_members(spec, members)


def _by_place(variables: Variables) -> dict[Any, Any]:
    """Maps the path and the shape of each leaf to that leaf."""
    return {(path, leaf.shape): leaf for path, leaf in jax.tree.leaves_with_path(variables)}
