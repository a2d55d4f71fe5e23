"""The jitted programs of one phase of training."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.sharding import Mesh

from uqjax import devices
from uqjax.data.augment import augment
from uqjax.models.modules import Mode
from uqjax.models.noise import Variables
from uqjax.stacking import length, map_chunks, stack, take
from uqjax.training.plan import Plan

# Inputs and targets on the device. The inputs are trunk features if those are cached.
Examples = tuple[Any, ...]

_jit_method = functools.partial(jax.jit, static_argnums=0)


class Learners(NamedTuple):
    """All that changes in a phase, with a leading axis over its members."""

    variables: Variables
    optimizer: Any
    epoch_loss: Array  # Summed over the epoch's steps so far.


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Hashable, so that all phases of one kind share their compiled programs."""

    plan: Plan
    mesh: Mesh
    steps_per_epoch: int
    trains_trunk: bool
    cached: bool

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        return self.plan.recipe.make_optimizer(self.steps_per_epoch * self.plan.recipe.epochs)

    @_jit_method
    def start(self, trunk: Variables, heads: Variables, members: Array) -> Learners:
        variables = take(heads, members) | (stack([trunk]) if self.trains_trunk else {})
        optimizer = jax.vmap(self._optimizer.init)(_params(variables))
        return Learners(variables, optimizer, jnp.zeros(len(members), jnp.float32))

    @_jit_method
    def finish(
        self, trunk: Variables, heads: Variables, members: Array, learned: Variables
    ) -> tuple[Variables, Variables]:
        """The trunk and heads with what was `learned` put back."""
        own = {name: learned[name] for name in heads}
        heads = jax.tree.map(lambda old, new: old.at[members].set(new), heads, own)
        if self.trains_trunk:
            trunk = take({name: learned[name] for name in trunk}, 0)
        return trunk, heads

    @_jit_method
    def advance(
        self, learners: Learners, trunk: Variables, data: Examples, keys: Array, span: Array
    ) -> tuple[Learners, Array]:
        """Runs the steps `range(*span)` of one epoch, and says whether all is still finite.

        The span is traced, so however an epoch is cut up, the same program computes it.
        """

        def advance_one(learner: Learners, key: Array) -> Learners:
            order_key, step_key = jax.random.split(key)
            epoch, offset = jnp.divmod(span[0], self.steps_per_epoch)
            order = jax.random.permutation(jax.random.fold_in(order_key, epoch), length(data))
            batches = order[: self.steps_per_epoch * self.plan.recipe.batch_size]
            batches = batches.reshape(self.steps_per_epoch, -1)

            def step(index: Array, learner: Learners) -> Learners:
                rows = batches[index % self.steps_per_epoch]
                rows = lax.with_sharding_constraint(rows, devices.by_example(self.mesh))
                return self._step(
                    learner, trunk, take(data, rows), jax.random.fold_in(step_key, index)
                )

            learner = learner._replace(epoch_loss=jnp.where(offset == 0, 0, learner.epoch_loss))
            return lax.fori_loop(span[0], span[1], step, learner)

        learners = _each_member(advance_one, learners, keys)
        leaves = jax.tree.leaves((learners.variables, learners.epoch_loss))
        return learners, jnp.stack([jnp.isfinite(leaf).all() for leaf in leaves]).all()

    @_jit_method
    def validate(self, learned: Variables, trunk: Variables, data: Examples) -> dict[str, Array]:
        """Each member's scores, without noise."""
        task = self.plan.task

        def validate_one(variables: Variables) -> dict[str, Array]:
            def predict(x: Array) -> Array:
                features, _ = self._features(trunk | variables, x, Mode())
                return self.plan.head.apply(variables, features)[0]

            samples: Any = task.decode(self._in_chunks(predict, data[0])[None])
            return task.scores(samples, data[1])

        return lax.map(validate_one, learned)

    @_jit_method
    def encode(self, trunk: Variables, inputs: Array) -> Array:
        """The trunk's features, for caching."""
        plan = self.plan
        return self._in_chunks(lambda x: plan.trunk.apply(trunk, plan.scaling(x))[0], inputs)

    def _step(self, learner: Learners, trunk: Variables, batch: Examples, key: Array) -> Learners:
        recipe, (x, targets) = self.plan.recipe, batch
        augment_key, noise_key = jax.random.split(key)
        x = augment(augment_key, x, shift=recipe.shift, flip=recipe.flip)

        def objective(params: Variables) -> tuple[Array, tuple[Array, Variables]]:
            variables = _with_params(learner.variables, params)
            return self._objective(variables, trunk, x, targets, noise_key)

        params = _params(learner.variables)
        gradients, (loss, variables) = jax.grad(objective, has_aux=True)(params)
        updates, optimizer = self._optimizer.update(gradients, learner.optimizer, params)
        variables = _with_params(variables, optax.apply_updates(params, updates))
        return Learners(variables, optimizer, learner.epoch_loss + loss)

    def _objective(
        self, variables: Variables, trunk: Variables, x: Array, targets: Array, key: Array
    ) -> tuple[Array, tuple[Array, Variables]]:
        """The loss with weight decay; and the loss without it, and the updated variables."""
        plan, noise = self.plan, self.plan.method.training_noise()
        on_gpu = self.mesh.devices.flat[0].platform == "gpu"
        training = Mode(batch_stats=True, cpu_gradient=self.mesh.size == 1, unroll=on_gpu)

        features, new_trunk = self._features(
            trunk | variables, x, training if self.trains_trunk else Mode()
        )
        noisy = dataclasses.replace(training, noise=noise, key=key)
        outputs, updated = plan.head.apply(variables, features, noisy)
        loss = plan.task.loss(outputs, targets)

        penalty = plan.head.squared_norm(variables, noise)
        if self.trains_trunk:
            penalty += plan.trunk.squared_norm(variables, training.noise)
            updated |= new_trunk
        return loss + plan.recipe.weight_decay / 2 * penalty, (loss, updated)

    def _features(self, variables: Variables, x: Array, mode: Mode) -> tuple[Array, Variables]:
        if self.cached:
            return x, {}
        return self.plan.trunk.apply(variables, self.plan.scaling(x), mode)

    def _in_chunks(self, function: Callable[[Array], Array], inputs: Array) -> Array:
        return map_chunks(function, inputs, devices.examples_per_chunk(self.plan.scaling.shape))


def _each_member(function: Callable[..., Learners], *arguments: Any) -> Learners:
    # A lone member skips vmap, which would make its convolutions grouped ones.
    if length(arguments) == 1:
        return stack([function(*take(arguments, 0))])
    return jax.vmap(function)(*arguments)


def _params(variables: Variables) -> Variables:
    return {name: layer["params"] for name, layer in variables.items()}


def _with_params(variables: Variables, params: Any) -> Variables:
    return {name: layer | {"params": params[name]} for name, layer in variables.items()}
