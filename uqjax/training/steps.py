"""The jitted programs of one phase of training."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

from uqjax.data.augment import augment
from uqjax.machine import devices
from uqjax.machine.stacking import length, map_chunks, stack, take
from uqjax.models.modules import Mode
from uqjax.models.noise import Variables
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

    @property
    def advance(self) -> jax.stages.Wrapped:
        return _tuned(Trainer._advance, self)

    @property
    def advance_on(self) -> jax.stages.Wrapped:
        return _tuned(Trainer._advance_on, self)

    def _advance(
        self, learners: Learners, trunk: Variables, data: Examples, keys: Array, span: Array
    ) -> Learners:
        """Runs the steps `range(*span)` of one epoch.

        The span is traced, so however an epoch is cut up, the same program computes it.
        """

        def advance_one(
            learner: Learners, key: Array, trunk: Variables, data: Examples, span: Array
        ) -> Learners:
            batches = self._rows(key, span[0] // self.steps_per_epoch, length(data))

            def step(index: Array, learner: Learners) -> Learners:
                rows = batches[index % self.steps_per_epoch]
                if not self._spreads(keys):
                    rows = lax.with_sharding_constraint(rows, devices.by_example(self.mesh))
                return self._step(learner, trunk, take(data, rows), key, index, self._alone(keys))

            return lax.fori_loop(span[0], span[1], step, learner)

        return self._each_member(advance_one, (learners, keys), (trunk, data, span))

    def _advance_on(
        self, learners: Learners, trunk: Variables, batches: Examples, keys: Array, index: Array
    ) -> Learners:
        """Runs step `index`, given each member's batch of `rows`."""

        def step(
            learner: Learners, key: Array, batch: Examples, trunk: Any, index: Any
        ) -> Learners:
            return self._step(learner, trunk, batch, key, index, self._alone(keys))

        return self._each_member(step, (learners, keys, batches), (trunk, index))

    @functools.partial(jax.jit, static_argnums=(0, 3))
    def rows(self, keys: Array, epoch: Array, num_examples: int) -> Array:
        """The examples `[members, steps, batch]` of an epoch."""
        return jax.vmap(lambda key: self._rows(key, epoch, num_examples))(keys)

    @_jit_method
    def outputs(self, learned: Variables, trunk: Variables, inputs: Array) -> Array:
        """`[N, members, outputs]`, without noise."""

        def of_member(variables: Variables) -> Array:
            def predict(x: Array) -> Array:
                features, _ = self._features(trunk | variables, x, Mode())
                return self.plan.head.apply(variables, features)[0]

            return map_chunks(predict, inputs, devices.examples_per_chunk(self.plan.scaling.shape))

        return self._everywhere(lax.map(of_member, learned).swapaxes(0, 1))

    @_jit_method
    def scores(self, outputs: Array, targets: Array) -> dict[str, Array]:
        """Each member's scores."""
        task: Any = self.plan.task
        return lax.map(
            lambda own: task.scores(task.decode(own[None]), targets), outputs.swapaxes(0, 1)
        )

    def _rows(self, key: Array, epoch: Array, num_examples: int) -> Array:
        order_key = jax.random.fold_in(jax.random.split(key)[0], epoch)
        order = jax.random.permutation(order_key, num_examples)
        batch_size = self.plan.recipe.batch_size
        return order[: self.steps_per_epoch * batch_size].reshape(-1, batch_size)

    def _spreads(self, keys: Array) -> bool:
        return self.plan.recipe.spread_members and len(keys) > 1

    def _alone(self, keys: Array) -> bool:
        """Whether a member's whole batch is on one device."""
        return self.mesh.size == 1 or self._spreads(keys)

    def _each_member(self, function: Callable[..., Learners], own: Any, shared: Any) -> Learners:
        """`function(*own, *shared)` for each member, whose `own` arguments are stacked."""

        def each(own: Any, shared: Any) -> Learners:
            # A lone member skips vmap, which would make its convolutions grouped ones.
            if length(own) == 1:
                return stack([function(*take(own, 0), *shared)])
            return jax.vmap(lambda own: function(*own, *shared))(own)

        if not self._spreads(own[1]):
            return self._everywhere(each(own, shared))
        # The last member is repeated until every device has as many.
        count, spread = length(own), PartitionSpec(devices.AXIS)
        members = jnp.minimum(jnp.arange(count + -count % self.mesh.size), count - 1)
        specs: Any = {"in_specs": (spread, PartitionSpec()), "out_specs": spread}
        on_devices = jax.shard_map(each, mesh=self.mesh, check_vma=False, **specs)
        return self._everywhere(take(on_devices(take(own, members), shared), slice(count)))

    def _everywhere(self, tree: Any) -> Any:
        """On every device, so that any host can read it."""
        return lax.with_sharding_constraint(tree, devices.everywhere(self.mesh))

    def _step(
        self,
        learner: Learners,
        trunk: Variables,
        batch: Examples,
        key: Array,
        index: Array,
        alone: bool,
    ) -> Learners:
        recipe, (x, targets) = self.plan.recipe, batch
        augment_key, noise_key = jax.random.split(
            jax.random.fold_in(jax.random.split(key)[1], index)
        )
        x = augment(augment_key, x, shift=recipe.shift, flip=recipe.flip)

        def objective(params: Variables) -> tuple[Array, tuple[Array, Variables]]:
            variables = _with_params(learner.variables, params)
            return self._objective(variables, trunk, x, targets, noise_key, alone)

        params = _params(learner.variables)
        gradients, (loss, variables) = jax.grad(objective, has_aux=True)(params)
        updates, optimizer = self._optimizer.update(gradients, learner.optimizer, params)
        variables = _with_params(variables, optax.apply_updates(params, updates))
        so_far = jnp.where(index % self.steps_per_epoch == 0, 0, learner.epoch_loss)
        return Learners(variables, optimizer, so_far + loss)

    def _objective(
        self,
        variables: Variables,
        trunk: Variables,
        x: Array,
        targets: Array,
        key: Array,
        alone: bool,
    ) -> tuple[Array, tuple[Array, Variables]]:
        """The loss with weight decay; and the loss without it, and the updated variables."""
        plan, noise = self.plan, self.plan.method.training_noise()
        training = Mode(batch_stats=True, cpu_gradient=alone, unroll=devices.platform() == "gpu")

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


@functools.lru_cache(maxsize=32)
def _tuned(method: Callable[..., Learners], trainer: Trainer) -> jax.stages.Wrapped:
    """No decorator, because the options depend on the platform, which an import must not start."""
    options = devices.compiler_options(training=True)
    return jax.jit(functools.partial(method, trainer), compiler_options=options)


@jax.jit
def is_finite(learners: Learners) -> Array:
    leaves = jax.tree.leaves((learners.variables, learners.epoch_loss))
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in leaves]).all()


def _params(variables: Variables) -> Variables:
    return {name: layer["params"] for name, layer in variables.items()}


def _with_params(variables: Variables, params: Any) -> Variables:
    return {name: layer | {"params": params[name]} for name, layer in variables.items()}
