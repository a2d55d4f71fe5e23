"""A member without its noise, as `Method.after_training` may run it."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from uqjax.inputs import kind_of
from uqjax.inputs.augmentation import Augmentation
from uqjax.inputs.scaling import Scaling
from uqjax.machine import devices
from uqjax.machine.progress import Progress
from uqjax.machine.stacking import take
from uqjax.models.modules import Mode
from uqjax.models.network import Network
from uqjax.models.noise import Variables
from uqjax.tasks import Task
from uqjax.tasks.losses import fit_scaling, scaled_losses

# A streamed set does not fit in memory, so only so many batches are read at a time.
_BATCHES_AT_ONCE = 10
_HUGE = 2.0**60


@dataclasses.dataclass(frozen=True)
class SplitModel:
    """What `Forward` needs of a model, apart from weights. Equal ones share compiled programs."""

    trunk: Network
    head: Network
    scaling: Scaling
    task: Task
    augmentation: Augmentation = dataclasses.field(compare=False)


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["_trunk_variables"],
    meta_fields=["model", "calibrates"],
    drop_fields=["validation"],  # It may be streamed, or not fit on a device.
)
@dataclasses.dataclass(frozen=True)
class Forward:
    """Runs a member on raw inputs, without noise. It can be an argument of a jitted function.

    Only uqjax makes one. Each of its functions takes the variables of the member's head.
    """

    model: SplitModel
    _trunk_variables: Variables = dataclasses.field(default_factory=dict)
    validation: tuple[Any, Any] | None = None
    """The raw inputs and targets of the validation rows that the weights have not learned.

    It is None if there are none, and inside `jit`.
    """
    calibrates: bool = False
    """Whether the run goes on to fit a temperature, or in regression a variance scale."""

    def __call__(self, variables: Variables, inputs: Array, train: bool = False) -> Any:
        """Returns the outputs, and the variables with any statistics that `train=True` updated."""
        head, mode = self.model.head, Mode(batch_stats=train, key=jax.random.key(0))
        outputs, updated = head.apply(head.from_flax(variables), self._trunk(inputs), mode)
        return outputs, head.to_flax(updated)

    def nll(self, outputs: Array, targets: Array) -> Array:
        """Returns the NLL of raw targets: `[N]`, or in regression `[N, D]` up to a constant."""
        task = self.model.task
        return task.loss(*task.for_loss(outputs, targets))

    def calibrated_nll(self, outputs: Array, targets: Any) -> float:
        """Returns the mean NLL of the average of `outputs` `[S, N, ...]`, once it is calibrated.

        The temperature or variance scale is fitted on these same rows. This fails inside `jit`.
        """
        task = self.model.task
        samples = task.decode(outputs)
        scaling = fit_scaling(task, samples, targets, scale_samples=False)
        return float(scaled_losses(task, samples, targets, scaling)["nll"].mean())

    def last_layer(self, variables: Variables, inputs: Any) -> Iterator[tuple[Array, Any]]:
        """Yields, for each batch of `inputs`, what the output layer sees and what it predicts.

        The features are `[B, D]`. The predictions are logits `[B, C]`, or in regression a
        `Gaussian` for the standardised targets.
        """
        total, trimmed = len(inputs), self.model.scaling.trimmed
        size = min(devices.examples_per_chunk(self.model.scaling.work_shape), total)
        with Progress("fitting", total) as bar:
            for start in range(0, total, size):
                # The last batch is padded, so that there is one shape to compile.
                rows = np.minimum(np.arange(start, start + size), total - 1)
                seen = jax.block_until_ready(self._last_layer(variables, trimmed(inputs[rows])))
                yield seen if start + size <= total else take(seen, slice(total - start))
                bar.update(start)

    def batch_statistics(
        self,
        variables: Variables,
        inputs: Any,
        key: Array,
        batch_size: int,
        num_batches: int,
        *,
        augment: bool = False,
    ) -> Variables:
        """Computes each BatchNorm's mean and variance in random batches of `inputs`.

        The result is arranged like `variables["batch_stats"]`, with a first axis over the batches.
        With `augment`, the batches are augmented as those of training are.
        """
        scaling = self.model.scaling

        def augmented(key: Array, x: Array) -> Array:
            return kind_of(scaling).augment(key, x, self.model.augmentation, scaling)[0]

        def read(piece: np.ndarray, number: int) -> Any:
            if not augment:
                return inputs[piece]
            keys = jax.random.split(jax.random.fold_in(key, number), len(piece))
            batches = zip(keys, jnp.asarray(inputs[piece]), strict=True)
            return jnp.stack([augmented(*each) for each in batches])

        rows = draw_batches(key, len(inputs), batch_size, num_batches)
        pieces = np.array_split(rows, -(-len(rows) // _BATCHES_AT_ONCE))
        batches = (read(piece, number) for number, piece in enumerate(pieces))
        return _joined([self._batch_statistics(variables, each) for each in batches])

    def _trunk(self, inputs: Array) -> Array:
        return self.model.trunk.apply(self._trunk_variables, self.model.scaling(inputs))[0]

    @jax.jit
    def _last_layer(self, variables: Variables, inputs: Array) -> tuple[Array, Any]:
        head = self.model.head
        (hidden, output), layers = head.split(0), head.from_flax(variables)
        x, _ = hidden.apply(layers, self._trunk(inputs))
        features, _ = output.without_output().apply(layers, x)
        return features.astype(jnp.float32), self.model.task.standard(output.apply(layers, x)[0])

    @jax.jit
    def _batch_statistics(self, variables: Variables, batches: Array) -> Variables:
        def updated_from(start: float, batch: Array) -> Variables:
            running = jax.tree.map(lambda x: jnp.full_like(x, start), variables["batch_stats"])
            return self(variables | {"batch_stats": running}, batch, train=True)[1]["batch_stats"]

        # An update gives momentum * start + (1 - momentum) * the batch's own statistic. A huge
        # start therefore reveals each layer's momentum, and a start of 0 reveals the statistic.
        momenta = jax.tree.map(lambda x: x / _HUGE, updated_from(_HUGE, batches[0]))
        updated = lax.map(lambda batch: updated_from(0.0, batch), batches)
        return jax.tree.map(lambda running, momentum: running / (1 - momentum), updated, momenta)


def draw_batches(key: Array, num_examples: int, batch_size: int, num_batches: int) -> np.ndarray:
    """Draws the rows `[batches, batch_size]` of random batches, from as many epochs as it takes."""
    size = min(batch_size, num_examples)
    per_epoch = num_examples // size
    with jax.ensure_compile_time_eval():  # So that the shapes of the result can be traced.
        keys = jax.random.split(key, -(-num_batches // per_epoch))
        orders = jax.vmap(lambda key: jax.random.permutation(key, num_examples))(keys)
    return np.asarray(orders)[:, : per_epoch * size].reshape(-1, size)[:num_batches]


@jax.jit
def _joined(pieces: list[Variables]) -> Variables:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *pieces)
