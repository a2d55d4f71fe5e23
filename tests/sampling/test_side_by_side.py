import functools
import threading

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uqjax
from tests import tiny
from uqjax.machine import side_by_side
from uqjax.machine.side_by_side import default_batch_size, run_batches


@pytest.fixture
def cores(monkeypatch):
    def pretend(count):
        monkeypatch.setattr(side_by_side, "cores", lambda: count)

    pretend(3)
    return pretend


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("num_batches", [1, 2, 20])
def test_results_come_in_order(cores, count, num_batches):
    cores(count)
    batches = jnp.arange(2 * num_batches).reshape(-1, 2)
    found = list(run_batches(functools.partial(jax.jit(jnp.multiply), 3), batches))
    np.testing.assert_array_equal(found, 3 * np.arange(2 * num_batches).reshape(-1, 2))


def test_batches_are_read_only_a_little_ahead_and_no_thread_outlives_the_reader(cores):
    read, threads = [], threading.active_count()
    batches = (read.append(i) or jnp.ones(2) for i in range(100))
    results = run_batches(functools.partial(jax.jit(jnp.negative)), batches)
    next(results)
    results.close()
    assert len(read) == 7
    assert threading.active_count() <= threads


def test_the_callers_settings_hold_in_every_batch(cores):
    with jax.enable_x64():
        batches = jnp.full((4, 1), 1e-12)
        found = list(run_batches(functools.partial(jax.jit(lambda x: (1 + x) - 1)), batches))
    np.testing.assert_allclose(found, np.full((4, 1), 1e-12), rtol=1e-3)


@pytest.mark.parametrize(
    ("count", "examples", "size"),
    [(1, 16, 16), (2, 10_000, 16), (2, 16, 8), (2, 13, 8), (2, 1, 4), (64, 100, 8)],
)
def test_few_images_are_shared_out_among_the_cores(cores, count, examples, size):
    cores(count)
    assert default_batch_size((32, 32, 3), examples) == size


def test_an_accelerator_takes_one_batch_at_a_time(cores, monkeypatch):
    monkeypatch.setattr(side_by_side.devices, "platform", lambda: "gpu")
    assert side_by_side.batches_at_once() == 1
    assert default_batch_size((32, 32, 3), 5) == 1024


@pytest.mark.parametrize(
    ("method", "model", "data"),
    [
        (uqjax.methods.MCSD(drop_rate=0.5), "resnet8", tiny.images()),
        (uqjax.methods.DeepEnsemble(num_members=2), "mlp", tiny.lines()),
    ],
)
def test_sampling_side_by_side_equals_one_program(cores, method, model, data):
    ensemble, inputs = tiny.random_ensemble(method, model, data), data["x_train"][:11]
    sample = functools.partial(uqjax.sample, ensemble, key=tiny.KEY, num_samples=6)
    found = sample(inputs, batch_size=3)
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(found))
    chex.assert_trees_all_close(found, jax.jit(sample)(inputs), rtol=1e-4, atol=1e-5)


def test_another_number_of_examples_compiles_nothing(cores, caplog):
    data = tiny.blobs()
    ensemble = tiny.random_ensemble(uqjax.methods.MCDropout(), "mlp", data)
    sample = functools.partial(uqjax.sample, ensemble, key=tiny.KEY, batch_size=4)
    with jax.log_compiles():
        sample(data["x_train"][:9])
        assert "XLA compilation" in caplog.text
        caplog.clear()
        sample(data["x_train"][:30])
    assert "XLA compilation" not in caplog.text
