"""One step of one member: its batch is augmented, its loss is taken, and its weights move."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from uqjax.core.spec import Spec
from uqjax.errors import InputError
from uqjax.inputs.augmentation import partners
from uqjax.machine import devices
from uqjax.models.activations import Activations, perturb_floats
from uqjax.models.kept_rows import balanced
from uqjax.models.modules import Mode
from uqjax.models.noise import Noise, Variables, scaled_mask
from uqjax.settings import Training


class Learners(NamedTuple):
    """All that changes in a phase, with a leading axis over its members."""

    variables: Variables
    optimizer: Any
    epoch_loss: Array  # Summed over the epoch's steps so far.
    average: Variables | None = None  # The moving average of `variables`, with `ema`.
    best: tuple[Array, Variables] | None = None  # The lowest validation loss and its weights.

    @property
    def current(self) -> Variables:
        """The variables to validate."""
        return self.variables if self.average is None else self.average

    @property
    def result(self) -> Variables:
        """The variables to end with."""
        return self.current if self.best is None else self.best[1]


class _Batch(NamedTuple):
    """Augmented examples. With mixup, `shares` says how much of each input is its own."""

    inputs: Activations
    targets: Array
    shares: Array | None
    dropout_key: Array


@dataclasses.dataclass(frozen=True)
class Objective:
    """What a member learns in one phase, and how.

    Attributes:
        training: That of `spec`, with the phase's epochs. Specs compare equal without it.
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

    @property
    def _keeps_statistics(self) -> bool:
        """Whether BatchNorm stays as `init` had it. New statistics would undo the probe.

        A user's module has one switch for its BatchNorm and its dropout, so it is left on.
        """
        spec = self.spec
        is_needed = spec.method.needs_batch_statistics or spec.architecture.traits.needs_code
        return self.training.linear_probe and self.training.new_output and not is_needed

    def step(
        self,
        learner: Learners,
        trunk: Variables,
        batch: Any,
        key: Array,
        index: Array,
        shards: int,
    ) -> Learners:
        """Takes step `index`, on a batch that is spread over so many devices."""
        method, head = self.spec.method, self.spec.head
        step_key = jax.random.fold_in(jax.random.split(key)[1], index)
        augment_key, noise_key = jax.random.split(step_key)
        batch = self._augmented(augment_key, *batch)
        num_steps = self.steps_per_epoch * self.training.epochs
        noise = method.training_noise().at_progress(index / num_steps)
        noise = balanced(noise, self.training.batch_size, shards)
        mode = Mode(
            not self._keeps_statistics,
            key=noise_key,
            cpu_gradient=shards == 1,
            unroll=_most_unrolled(),
        )

        def objective(params: Variables) -> tuple[Array, tuple[Array, Variables]]:
            variables = _with_params(learner.variables, params)
            return self._objective(variables, trunk, batch, mode, noise)

        params = params_of(learner.variables)
        gradients, (loss, variables) = jax.grad(objective, has_aux=True)(params)
        updates, state = self.optimizer.update(gradients, learner.optimizer, params, value=loss)
        variables = _with_params(variables, optax.apply_updates(params, updates))
        if method.overrides("after_step"):
            variables |= head.from_flax(
                method.after_step(head.to_flax(variables), index, num_steps)
            )
        so_far = jnp.where(index % self.steps_per_epoch == 0, 0, learner.epoch_loss)
        average = learner.average and self._averaged(learner.average, variables, index)
        return Learners(variables, state, so_far + loss, average, learner.best)

    def features(
        self, variables: Variables, x: Activations, mode: Mode
    ) -> tuple[Activations, Variables]:
        return (
            (x, {}) if self.cached else self.spec.trunk.apply(variables, self.spec.scaling(x), mode)
        )

    def _averaged(self, average: Variables, variables: Variables, index: Array) -> Variables:
        """Moves the average of the weights and BatchNorm statistics. The rest is only copied."""
        # The decay starts low, so that a short run forgets its random first weights.
        decay = jnp.minimum(self.training.ema, (1 + index) / (10 + index))

        def moved(path: Any, old: Array, new: Array) -> Array:
            if path[1].key not in ("params", "batch_stats"):
                return new
            return (decay * old + (1 - decay) * new).astype(new.dtype)

        return jax.tree.map_with_path(moved, average, variables)

    def _augmented(self, key: Array, x: Activations, targets: Array) -> _Batch:
        spec, shares = self.spec, None
        if not self.cached:  # Features are cached only where there is no augmentation.
            x, shares = spec.kind.augment(key, x, self.training.augmentation, spec.scaling)
            if spec.task.map_size:
                targets = spec.kind.moved_masks(key, targets, self.training.augmentation)
        return _Batch(x, targets, shares, dropout_key=jax.random.fold_in(key, 4))

    def _objective(
        self, variables: Variables, trunk: Variables, batch: _Batch, mode: Mode, noise: Noise
    ) -> tuple[Array, tuple[Array, Variables]]:
        """Returns the loss with its penalties, then the plain loss and the updated variables."""
        method, head = self.spec.method, self.spec.head
        features, new_trunk = self.features(
            trunk | variables, batch.inputs, mode if self.trains_trunk else Mode()
        )
        if rate := self.training.head_dropout:
            # A mask for every cell of a map would take longer to draw than the step itself.
            drop = functools.partial(_dropped, rate, bool(self.spec.task.map_size))
            features = perturb_floats(drop, batch.dropout_key, features)
        outputs, updated = head.apply(variables, features, dataclasses.replace(mode, noise=noise))
        loss, norm = self._loss(outputs, batch), head.squared_norm(variables, noise)
        if self.trains_trunk:
            norm += self.spec.trunk.squared_norm(variables, mode.noise)
            updated |= new_trunk
        total = loss + self.training.weight_decay / 2 * norm
        if method.overrides("penalty"):
            total += method.penalty(head.to_flax(variables))
        return total, (loss, updated)

    def _loss(self, outputs: Array, batch: _Batch) -> Array:
        if batch.shares is None:
            return self._losses(outputs, batch.targets).mean()
        own, other = (self._losses(outputs, y) for y in (batch.targets, partners(batch.targets)))
        return (batch.shares * own.T + (1 - batch.shares) * other.T).mean()

    def _losses(self, outputs: Array, targets: Array) -> Array:
        task, own, weights = self.spec.task, self.training.loss, self.training.class_weight
        predicted, truth = task.for_loss(outputs, targets)
        losses = jnp.asarray((own.value if own else task.loss)(predicted, truth))
        if self.training.std_weighting:
            # Beta-NLL with beta 0.5 (Seitzer et al., 2022). The loss keeps its value.
            value, std = jax.lax.stop_gradient((losses, jnp.sqrt(predicted.variance)))
            losses = value + std / std.mean(axis=0) * (losses - value)
        if (weights or self.training.mixup) and losses.shape != targets.shape:
            setting = "class_weight" if weights else "mixup"
            raise InputError(f"With {setting}, loss must return one value for each example.")
        return losses if weights is None else jnp.array(weights)[targets] * losses


def _dropped(rate: float, by_channel: bool, key: Array, x: Array) -> Array:
    shape = (len(x), 1, 1, x.shape[-1]) if by_channel and x.ndim == 4 else x.shape
    return x * scaled_mask(key, 1 - rate, shape).astype(x.dtype)


def _most_unrolled() -> int:
    """Returns how many copies of a block training writes out. Compile time grows with each.

    A loop has to stack its activations for the gradient, and written-out blocks do not.
    """
    return 3 if devices.platform() == "cpu" else 0  # So few compile as quickly as a loop.


def params_of(variables: Variables) -> Variables:
    return {name: layer["params"] for name, layer in variables.items()}


def _with_params(variables: Variables, params: Any) -> Variables:
    return {name: layer | {"params": params[name]} for name, layer in variables.items()}
