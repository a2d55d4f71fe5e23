"""Plain Flax as an entrant: `nn.Conv`, blocks written out, and one jitted call for each step."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import uqjax
from evaluate.benchmark.ours import STEPS_PER_TURN, unstacked
from evaluate.benchmark.race import Runner, compiled_bytes
from uqjax.models.noise import Variables
from uqjax.training.job import Job


def training(job: Job, ensemble: uqjax.Ensemble) -> Runner:
    recipe, dtype = job.spec.training, ensemble.network.dtype
    optimizer = optax.chain(
        optax.add_decayed_weights(recipe.weight_decay, _is_kernel),
        optax.sgd(recipe.learning_rate, recipe.momentum, nesterov=True),
    )

    def objective(params: Any, stats: Any, images: Array, labels: Array) -> tuple[Array, Any]:
        logits, stats = _resnet(params, stats, ensemble.scaling(images).astype(dtype))
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), stats

    def step(state: Any, images: Array, labels: Array) -> tuple[Any, Array]:
        params, stats, momentum = state
        (loss, stats), gradients = jax.value_and_grad(objective, has_aux=True)(
            params, stats, images, labels
        )
        updates, momentum = optimizer.update(gradients, momentum, params)
        return (optax.apply_updates(params, updates), stats, momentum), loss

    params, stats = _collections(ensemble)
    state, batch = jax.device_put(((params, stats, optimizer.init(params)), tuple(job.data.train)))
    program = jax.jit(step, donate_argnums=0).lower(state, *batch).compile()

    def run(turn: int) -> float:
        nonlocal state
        for _ in range(STEPS_PER_TURN):
            state, loss = program(state, *batch)
        return float(loss)

    return Runner(run, compiled_bytes(program))


def sampling(ensemble: uqjax.Ensemble, images: np.ndarray, gates: np.ndarray, chunk: int) -> Runner:
    """A masked `vmap` over `chunk` passes at a time. `gates` is `[turns, passes, blocks]`."""

    def sample(params: Any, stats: Any, images: Array, gates: Array) -> Array:
        x = ensemble.scaling(images).astype(ensemble.network.dtype)
        return jax.lax.map(lambda own: _resnet(params, stats, x, own)[0], gates, batch_size=chunk)

    arguments = jax.device_put((*_collections(ensemble), images))
    program = jax.jit(sample).lower(*arguments, gates[0]).compile()
    return Runner(
        lambda turn: np.asarray(program(*arguments, gates[turn])), compiled_bytes(program)
    )


def _collections(ensemble: uqjax.Ensemble) -> list[list[Any]]:
    layers = unstacked(ensemble)
    return [[layer.get(kind) for layer in layers] for kind in ("params", "batch_stats")]


def _resnet(
    params: list[Variables], stats: list[Any], x: Array, gates: Array | None = None
) -> tuple[Array, list[Any]]:
    """Applies the ResNet, in training mode unless there are `gates`."""
    conv_norm = functools.partial(_conv_norm, training=gates is None)
    x, stem = conv_norm(params[0], stats[0], 1, 1, x)
    x, updated = nn.relu(x), [stem]
    for i, (block, running) in enumerate(zip(params[1:-1], stats[1:-1], strict=True)):
        before, after = block["conv1"]["kernel"].shape[2:]
        stride, padding = after // before, (after - before) // 2
        y, first = conv_norm(block, running, 1, stride, x)
        y, second = conv_norm(block, running, 2, 1, nn.relu(y))
        y = y if gates is None else gates[i].astype(y.dtype) * y
        x = nn.relu(jnp.pad(x[:, ::stride, ::stride], [(0, 0)] * 3 + [(padding, padding)]) + y)
        updated.append(first | second)
    linear = params[-1]["linear"]
    return x.mean((1, 2), jnp.float32) @ linear["kernel"] + linear["bias"], [*updated, None]


def _conv_norm(
    params: Variables, stats: Variables, number: int, stride: int, x: Array, *, training: bool
) -> tuple[Array, Variables]:
    conv, norm = params[f"conv{number}"], f"bn{number}"
    layer = nn.Conv(conv["kernel"].shape[-1], (3, 3), stride, 1, use_bias=False, dtype=x.dtype)
    x, updated = nn.BatchNorm(use_running_average=not training, momentum=0.9, dtype=x.dtype).apply(
        {"params": params[norm], "batch_stats": stats[norm]},
        layer.apply({"params": conv}, x),
        mutable="batch_stats",
    )
    return x, {norm: updated["batch_stats"]}


def _is_kernel(params: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.ndim > 1, params)
