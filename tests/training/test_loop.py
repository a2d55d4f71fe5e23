import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax import InputError, methods
from uqjax.settings import Training
from uqjax.training import loop

fit = functools.partial(uqjax.fit, key=KEY, progress=False)


def states(job, start=None):
    trained = loop.train(job, start or loop.initial_state(job))
    return [dataclasses.replace(x, learners=jax.device_get(x.learners)) for x in trained]


def test_steps_equal_hand_written_nesterov_sgd():
    data = tiny.blobs()
    settings = {"optimizer": "sgd", "schedule": "constant", "learning_rate": 0.05}
    settings |= {"weight_decay": 0.1, "batch_size": 160, "validation_fraction": 0, "epochs": 3}
    job = tiny.job(methods.Deterministic(head_depth=1), "mlp", data, **settings)

    def dense_layers(ensemble):
        member = ensemble.member(0)
        return [member[layer.name]["params"]["linear"] for layer in ensemble.network.layers]

    def objective(layers):
        x = (data["x_train"] - data["x_train"].mean(axis=0)) / data["x_train"].std(axis=0)
        for layer in layers:
            logits = x @ layer["kernel"][0] + layer["bias"][0]
            x = jnp.maximum(logits, 0)
        loss = -jax.nn.log_softmax(logits)[np.arange(160), data["y_train"]].mean()
        return loss + 0.05 * sum((layer["kernel"] ** 2).sum() for layer in layers), loss

    layers, losses = dense_layers(loop.initial_state(job).ensemble), []
    velocity = jax.tree.map(jnp.zeros_like, layers)
    for _ in range(3):
        gradient, loss = jax.jit(jax.grad(objective, has_aux=True))(layers)
        velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, gradient)
        layers = jax.tree.map(lambda p, v, g: p - 0.05 * (g + 0.9 * v), layers, velocity, gradient)
        losses.append(loss)

    last = states(job)[-1]
    chex.assert_trees_all_close(dense_layers(last.ensemble), layers, atol=1e-5)
    np.testing.assert_allclose([record["loss"] for record in last.history], losses, rtol=1e-4)


def test_one_seed_gives_one_result_however_training_is_cut_up(monkeypatch):
    job = tiny.job(
        methods.MCSD(), "resnet8", tiny.images(), epochs=2, batch_size=16, shift=1, flip=True
    )
    expected = states(job)[-1]
    monkeypatch.setattr(loop, "_SECONDS_PER_CALL", 0)
    step_by_step = states(job)
    assert [state.step for state in step_by_step] == list(range(1, 9))
    monkeypatch.undo()
    for last in (step_by_step[-1], states(job, step_by_step[1])[-1]):
        chex.assert_trees_all_equal(last.ensemble, expected.ensemble)
        assert last.history == expected.history


@pytest.mark.parametrize("stream", [False, True])
def test_steps_overwrite_the_state_on_the_device_but_not_a_copy_on_the_host(stream):
    job = tiny.job(methods.Deterministic(), "mlp", tiny.blobs(), epochs=2, stream=stream)
    trained = loop.train(job, loop.initial_state(job))
    on_host = jax.device_get(next(trained).learners)  # A checkpoint is written from this.
    expected = jax.tree.map(np.copy, on_host)
    second, *_ = trained
    assert {leaf.is_deleted() for leaf in second.learners} == {True}
    chex.assert_trees_all_equal(on_host, expected)


def test_the_host_does_not_wait_for_every_step():
    job = tiny.job(methods.Deterministic(), "mlp", tiny.blobs(), epochs=2, batch_size=1)
    assert job.num_steps == 288
    assert len(states(job)) < 20


def test_another_seed_gives_another_result():
    first, second = (
        fit("deterministic", "mlp", tiny.blobs(), epochs=1, key=jax.random.key(seed)).heads
        for seed in (0, 1)
    )
    assert not np.allclose(jax.tree.leaves(first)[1], jax.tree.leaves(second)[1])


@pytest.mark.slow
def test_bfloat16_training_learns():
    data, architecture = tiny.images(), uqjax.Architecture("resnet8", dtype="bfloat16")
    ensemble = fit("mcsd", architecture, data, epochs=10, batch_size=16)
    assert {leaf.dtype for leaf in jax.tree.leaves(ensemble)} == {np.dtype("float32")}
    assert uqjax.evaluate(ensemble, data, key=KEY, num_samples=1)["error"] < 0.1


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("constant", {0: 1, 99: 1}),
        ("step", {49: 1, 50: 0.1, 74: 0.1, 75: 0.01}),
        ("cosine", {0: 0.04, 5: 1, 100: 0}),
        ("one_cycle", {0: 0.04, 15: 0.52, 30: 1, 65: 0.5, 100: 0}),
    ],
)
def test_schedules(schedule, rates):
    recipe = Training(schedule=schedule, learning_rate=1.0)
    actual = {step: float(recipe.learning_rates(100)(step)) for step in rates}
    assert actual == pytest.approx(rates, abs=1e-6)
    assert recipe.learning_rates(1)(0) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "sgd", "learning_rate": 1e12}, "NaN or infinite in epoch 1"),
        ({"epoch": 3}, "Unknown option 'epoch'"),
        ({"epochs": 1.5}, "whole number"),
        ({"epochs": 0}, "untrained"),
        ({"batch_size": 500}, "only 144 training examples"),
        ({"optimizer": "lion"}, "one of sgd, adam"),
        ({"flip": True}, "for images"),
        ({"flip": "false"}, "True or False"),
        ({"drop_rate": 0.1}, "an option of mcsd"),
        ({"key": 0}, "PRNG key"),
        ({"input_std": [1, 2]}, "4 channels"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(InputError, match=message):
        fit("deterministic", "mlp", tiny.blobs(), **options)
