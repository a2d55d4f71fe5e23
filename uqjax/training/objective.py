"""One step of one member: its batch is augmented, its loss is taken, and its weights move."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from uqjax.core.settings import Training
from uqjax.core.spec import Spec
from uqjax.data.augment import augment
from uqjax.errors import InputError
from uqjax.machine import fast_paths
from uqjax.models.modules import Mode
from uqjax.models.noise import Variables


class Learners(NamedTuple):
    """All that changes in a phase, with a leading axis over its members."""

    variables: Variables
    optimizer: Any
    epoch_loss: Array  # Summed over the epoch's steps so far.


@dataclasses.dataclass(frozen=True)
class Objective:
    """What a member learns in one phase, and how.

    Attributes:
        training: That of `spec`. It is repeated here, because specs compare equal without it.
        cached: Whether the inputs are the frozen trunk's features.
    """

    spec: Spec
    training: Training
    steps_per_epoch: int
    trains_trunk: bool
    cached: bool

    @property
    def optimizer(self) -> optax.GradientTransformationExtraArgs:
        optimizer = self.training.make_optimizer(self.steps_per_epoch * self.training.epochs)
        if isinstance(self.training.optimizer, str):
            return optimizer
        # The user's masks and factored moments must see plain kernels, and not stacks of them.
        network = self.spec.network if self.trains_trunk else self.spec.head

        def plain(params: Any) -> Any:
            return network.to_flax({name: {"params": p} for name, p in params.items()})["params"]

        def update(gradients: Any, state: Any, params: Any = None, **extra: Any) -> Any:
            updates, state = optimizer.update(plain(gradients), state, plain(params), **extra)
            return params_of(network.from_flax({"params": updates})), state

        return optax.GradientTransformationExtraArgs(lambda p: optimizer.init(plain(p)), update)

    def step(
        self,
        learner: Learners,
        trunk: Variables,
        batch: Any,
        key: Array,
        index: Array,
        cpu_gradient: bool,
    ) -> Learners:
        (x, targets), method, head = batch, self.spec.method, self.spec.head
        step_key = jax.random.fold_in(jax.random.split(key)[1], index)
        augment_key, noise_key = jax.random.split(step_key)
        x = self._augmented(augment_key, x)
        mode = Mode(
            True, key=noise_key, cpu_gradient=cpu_gradient, unroll=fast_paths.is_on("unroll")
        )

        def objective(params: Variables) -> tuple[Array, tuple[Array, Variables]]:
            return self._objective(_with_params(learner.variables, params), trunk, x, targets, mode)

        params = params_of(learner.variables)
        gradients, (loss, variables) = jax.grad(objective, has_aux=True)(params)
        updates, state = self.optimizer.update(gradients, learner.optimizer, params, value=loss)
        variables = _with_params(variables, optax.apply_updates(params, updates))
        if method.overrides("after_step"):
            num_steps = self.steps_per_epoch * self.training.epochs
            variables |= head.from_flax(
                method.after_step(head.to_flax(variables), index, num_steps)
            )
        so_far = jnp.where(index % self.steps_per_epoch == 0, 0, learner.epoch_loss)
        return Learners(variables, state, so_far + loss)

    def features(self, variables: Variables, x: Array, mode: Mode) -> tuple[Array, Variables]:
        return (
            (x, {}) if self.cached else self.spec.trunk.apply(variables, self.spec.scaling(x), mode)
        )

    def _augmented(self, key: Array, x: Array) -> Array:
        x = augment(key, x, shift=self.training.shift, flip=self.training.flip)
        if self.training.augment is None:
            return x
        changed = self.training.augment.value(jax.random.fold_in(key, 1), x.astype(jnp.float32))
        if getattr(changed, "shape", None) != x.shape:
            raise InputError(
                f"augment(key, inputs) must return inputs of the same shape, {x.shape}."
            )
        return changed

    def _objective(
        self, variables: Variables, trunk: Variables, x: Array, targets: Array, mode: Mode
    ) -> tuple[Array, tuple[Array, Variables]]:
        """Returns the loss with its penalties, then the plain loss and the updated variables."""
        method, head, noise = self.spec.method, self.spec.head, self.spec.method.training_noise()
        features, new_trunk = self.features(
            trunk | variables, x, mode if self.trains_trunk else Mode()
        )
        outputs, updated = head.apply(variables, features, dataclasses.replace(mode, noise=noise))
        loss, norm = self._loss(outputs, targets), head.squared_norm(variables, noise)
        if self.trains_trunk:
            norm += self.spec.trunk.squared_norm(variables, mode.noise)
            updated |= new_trunk
        total = loss + self.training.weight_decay / 2 * norm
        if method.overrides("penalty"):
            total += method.penalty(head.to_flax(variables))
        return total, (loss, updated)

    def _loss(self, outputs: Array, targets: Array) -> Array:
        task, own, weights = self.spec.task, self.training.loss, self.training.class_weight
        losses = jnp.asarray((own.value if own else task.loss)(*task.for_loss(outputs, targets)))
        if weights is None:
            return losses.mean()
        if losses.shape != targets.shape:
            raise InputError("With class_weight, loss must return one value for each example.")
        return (jnp.array(weights)[targets] * losses).mean()


def params_of(variables: Variables) -> Variables:
    return {name: layer["params"] for name, layer in variables.items()}


def _with_params(variables: Variables, params: Any) -> Variables:
    return {name: layer | {"params": params[name]} for name, layer in variables.items()}
