"""The compiled programs of one phase of training, for any number of members and devices."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec
from jax.typing import ArrayLike

from uqjax.machine import devices
from uqjax.machine.small_programs import jit_by_size
from uqjax.machine.stacking import length, map_chunks, stack, take
from uqjax.models.activations import Activations
from uqjax.models.modules import Mode
from uqjax.models.noise import Variables
from uqjax.training.job import Job, Phase
from uqjax.training.objective import Learners, Objective, params_of

# Inputs and targets on the device. The inputs are trunk features if those are cached.
Examples = tuple[Any, ...]

_jit_method = functools.partial(jax.jit, static_argnums=0)
_bookkeeping = functools.partial(jit_by_size, most_values=2**20, static_argnums=0)


@dataclasses.dataclass(frozen=True)
class Trainer(Objective):
    """Runs an objective on a mesh. It is hashable, so phases of one kind share their programs."""

    mesh: Mesh

    @classmethod
    def of(cls, job: Job, phase: Phase, *, cached: bool) -> Self:
        training = dataclasses.replace(job.spec.training, epochs=phase.epochs, callback=None)
        return cls(
            job.spec, training, job.steps_per_epoch, phase.trains_trunk, cached, devices.data_mesh()
        )

    @_jit_method
    def start(self, trunk: Variables, heads: Variables, members: Array) -> Learners:
        variables = take(heads, members) | (stack([trunk]) if self.trains_trunk else {})
        if self.training.warm_heads and not self.trains_trunk:
            # What a method gathered while the first head trained must not count for the others.
            variables = stack([self.spec.with_extra_variables(take(heads, 0))] * len(members))
        optimizer = jax.vmap(self.optimizer.init)(params_of(variables))
        zeros = jnp.zeros(len(members), jnp.float32)
        average = variables if self.training.ema else None
        best = (zeros + jnp.inf, variables) if self.training.keep_best else None
        return Learners(variables, optimizer, zeros, average, best)

    @_bookkeeping
    def keep_if_best(self, learners: Learners, loss: Array) -> Learners:
        """Remembers each member's variables, unless an earlier epoch had a lower `loss`."""

        def better(best: Any, now: Any) -> Any:
            # A NaN compares as false, so until there is a finite loss the latest weights count.
            is_better = (now[0] < best[0]) | jnp.isinf(best[0])
            now = jnp.nan_to_num(now[0], nan=jnp.inf, posinf=jnp.inf), now[1]
            return jax.tree.map(functools.partial(jnp.where, is_better), now, best)

        best = jax.vmap(better)(learners.best, (loss, learners.current))
        return learners._replace(best=self._on_every_device(best))

    def is_finite(self, variables: Variables, epoch_loss: Array) -> Array:
        return _all_finite(jax.tree.leaves((variables, epoch_loss)))

    @_bookkeeping
    def learning_rate(self, step: Array) -> Array:
        return self.training.learning_rates(self.steps_per_epoch * self.training.epochs)(step)

    def finish(
        self, trunk: Variables, heads: Variables, members: ArrayLike, learned: Variables
    ) -> tuple[Variables, Variables]:
        """Returns the trunk and heads with what was `learned` put back."""
        return _put_back(self.trains_trunk, trunk, heads, members, learned)

    def run_steps(
        self, learners: Learners, trunk: Variables, data: Examples, keys: Array, span: Array
    ) -> Learners:
        """Runs the steps `range(*span)` of one epoch, on a whole split.

        The span is traced, so however an epoch is cut up, the same program computes it.
        """

        def run(learner: Learners, key: Array, trunk: Any, data: Examples, span: Array) -> Learners:
            batches = self._rows(key, span[0] // self.steps_per_epoch, length(data))

            def step(index: Array, learner: Learners) -> Learners:
                rows = batches[index % self.steps_per_epoch]
                if not self._spreads(keys):
                    rows = lax.with_sharding_constraint(rows, devices.by_example(self.mesh))
                inputs, targets = take(data, rows)
                batch = self._unflattened(inputs), targets
                return self.step(learner, trunk, batch, key, index, self._shards(keys))

            return lax.fori_loop(span[0], span[1], step, learner)

        return self._each_member(run, (learners, keys), (trunk, data, span))

    def run_step(
        self, learners: Learners, trunk: Variables, batches: Examples, keys: Array, index: Array
    ) -> Learners:
        """Runs step `index`, on the batch that each member is given."""

        def run(learner: Learners, key: Array, batch: Examples, trunk: Any, index: Any) -> Learners:
            return self.step(learner, trunk, batch, key, index, self._shards(keys))

        return self._each_member(run, (learners, keys, batches), (trunk, index))

    @functools.partial(jax.jit, static_argnums=(0, 3))
    def rows(self, keys: Array, epoch: Array, num_examples: int) -> Array:
        """Draws the examples `[members, steps, batch]` of an epoch."""
        return jax.vmap(lambda key: self._rows(key, epoch, num_examples))(keys)

    def outputs(self, learned: Variables, trunk: Variables, inputs: Activations) -> Array:
        """Computes the outputs `[N, members, outputs]` without noise."""

        def of_member(variables: Variables) -> Array:
            def predict(x: Activations) -> Array:
                features, _ = self.features(trunk | variables, self._unflattened(x), Mode())
                return self.spec.head.apply(variables, features)[0]

            return map_chunks(
                predict, inputs, devices.examples_per_chunk(self.spec.scaling.work_shape)
            )

        return self._on_every_device(lax.map(of_member, learned).swapaxes(0, 1))

    def scores(self, outputs: ArrayLike, targets: ArrayLike) -> dict[str, Array]:
        """Scores the outputs of each member."""
        return _score_members(self.spec.task, outputs, targets)

    def _unflattened(self, rows: Activations) -> Activations:
        spec = self.spec
        if not self.cached:
            return rows.reshape(len(rows), -1, *spec.scaling.shape[1:])  # A text's length varies.
        shapes = spec.output_shape(spec.trunk)
        return jax.tree.map(lambda x, one: x.reshape(len(x), *one.shape[1:]), rows, shapes)

    def _rows(self, key: Array, epoch: Array, num_examples: int) -> Array:
        order_key = jax.random.fold_in(jax.random.split(key)[0], epoch)
        order, size = jax.random.permutation(order_key, num_examples), self.training.batch_size
        return order[: self.steps_per_epoch * size].reshape(-1, size)

    def _spreads(self, keys: Array) -> bool:
        return self.training.spread_members and len(keys) > 1

    def _shards(self, keys: Array) -> int:
        """Returns the number of devices that share a member's batch."""
        return 1 if self._spreads(keys) else self.mesh.size

    def _each_member(self, function: Callable[..., Learners], own: Any, shared: Any) -> Learners:
        """Calls `function(*own, *shared)` for each member, whose `own` arguments are stacked."""

        def each(own: Any, shared: Any) -> Learners:
            # A lone member skips vmap, which would make its convolutions grouped ones.
            if length(own) == 1:
                return stack([function(*take(own, 0), *shared)])
            return jax.vmap(lambda own: function(*own, *shared))(own)

        if not self._spreads(own[1]):
            return self._on_every_device(each(own, shared))
        # The last member is repeated until every device has as many.
        count, spread = length(own), PartitionSpec(devices.AXIS)
        members = jnp.minimum(jnp.arange(count + -count % self.mesh.size), count - 1)
        specs: Any = {"in_specs": (spread, PartitionSpec()), "out_specs": spread}
        on_devices = jax.shard_map(each, mesh=self.mesh, check_vma=False, **specs)
        return self._on_every_device(take(on_devices(take(own, members), shared), slice(count)))

    def _on_every_device(self, tree: Any) -> Any:
        return lax.with_sharding_constraint(tree, devices.everywhere(self.mesh))


# These three need little or nothing of a trainer, so trainers with other settings share them.
@functools.partial(_bookkeeping, static_argnums=())
def _all_finite(leaves: list[Array]) -> Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in leaves]).all()


@_bookkeeping
def _put_back(
    trains_trunk: bool, trunk: Variables, heads: Variables, members: Array, learned: Variables
) -> tuple[Variables, Variables]:
    own = {name: learned[name] for name in heads}
    heads = jax.tree.map(lambda old, new: old.at[members].set(new), heads, own)
    if trains_trunk:
        trunk = take({name: learned[name] for name in trunk}, 0)
    return trunk, heads


@_bookkeeping
def _score_members(task: Any, outputs: Array, targets: Array) -> dict[str, Array]:
    return lax.map(lambda x: task.scores(task.decode(x[None]), targets), outputs.swapaxes(0, 1))


@functools.lru_cache(maxsize=32)
def compiled_outputs(trainer: Trainer) -> jax.stages.Wrapped:
    """Compiles `Trainer.outputs`. A jitted method would lose its trainer when it is lowered."""
    return jax.jit(functools.partial(Trainer.outputs, trainer))


@functools.lru_cache(maxsize=32)
def jit_for_platform(function: Callable[..., Learners], trainer: Trainer) -> jax.stages.Wrapped:
    """Compiles `Trainer.run_steps` or `Trainer.run_step` with this platform's XLA options.

    The program overwrites the learners that it is given, so a device holds them only once.
    """
    # A decorator would ask for the platform on import, and so start JAX too early.
    options = devices.compiler_options(training=True)
    return jax.jit(functools.partial(function, trainer), donate_argnums=0, compiler_options=options)
