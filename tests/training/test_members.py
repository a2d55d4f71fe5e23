"""Algorithm 1 of the sub-ensembles paper, and building on a trained ensemble."""

import functools
import itertools

import chex
import jax
import numpy as np
import pytest

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax import InputError, methods
from uqjax.machine import devices
from uqjax.machine.stacking import take
from uqjax.training import feeds, loop

DATA = tiny.blobs()
fit = functools.partial(
    uqjax.fit, network="resmlp", data=DATA, key=KEY, epochs=2, optimizer="sgd", progress=False
)
close = functools.partial(chex.assert_trees_all_close, atol=1e-4)


@pytest.fixture(scope="module")
def three():
    return fit(methods.SubEnsemble(num_members=3), heads_together=False)


def kernel(variables, layer="output"):
    return np.asarray(variables[layer]["params"]["linear"]["kernel"])


@pytest.mark.parametrize("shift", [0, 1])
def test_head_training_leaves_the_trunk_and_first_head_bit_identical(shift):
    method = methods.SubEnsemble(num_members=2)
    job = tiny.job(method, "cnn", tiny.images(), epochs=1, batch_size=16, shift=shift)
    assert feeds.can_cache(job) == (shift == 0)
    start = loop.initial_state(job)
    first, last = (s.ensemble for s in loop.train(job, start) if not s.learners)
    statistics = [e.trunk["conv1_0"]["batch_stats"]["bn"]["mean"] for e in (start.ensemble, first)]
    assert not np.allclose(*statistics)
    chex.assert_trees_all_equal(last.member(0), first.member(0))
    assert not np.allclose(kernel(last.member(1)), kernel(first.member(1)))


def test_heads_start_differently():
    heads = tiny.job(methods.SubEnsemble(num_members=4), "resmlp", DATA).initial_ensemble(KEY).heads
    assert abs(np.corrcoef(kernel(heads).reshape(4, -1)) - np.eye(4)).max() < 0.3


def test_equal_heads_part_because_their_data_orders_differ(three):
    twins = three.replace(heads=take(three.heads, np.zeros(3, int)))
    tuned = fit(methods.SubEnsemble(num_members=3), init=twins, heads_together=True)
    for a, b in itertools.combinations(kernel(tuned.heads), 2):
        assert not np.allclose(a, b)


def test_heads_trained_together_equal_heads_trained_in_turn(three):
    close(fit(methods.SubEnsemble(num_members=3), heads_together=True), three)


def test_cached_features_change_nothing(three, monkeypatch):
    monkeypatch.setattr(feeds, "_CACHE_SHARE", 0)
    close(fit(methods.SubEnsemble(num_members=3), heads_together=False), three)


def test_heads_train_together_on_accelerators_only(monkeypatch):
    for backend, together in [("cpu", False), ("tpu", True)]:
        monkeypatch.setattr(devices, "platform", lambda backend=backend: backend)
        assert tiny.job(methods.SubEnsemble(), "mlp", DATA).spec.training.heads_together == together


def test_raising_the_number_of_members_keeps_those_that_are_there(three):
    two = three.replace(heads=take(three.heads, slice(2)))
    raised = fit(methods.SubEnsemble(num_members=3), init=two, heads_together=False)
    chex.assert_trees_all_equal(raised, three)


def test_members_of_a_sub_ensemble_carry_over_into_a_deep_ensemble(three):
    deep = fit(methods.DeepEnsemble(num_members=4), init=three)
    assert deep.trunk == {}
    for member in range(3):
        chex.assert_trees_all_equal(deep.member(member), three.member(member))


def test_a_larger_trunk_keeps_only_the_first_member(three):
    with pytest.warns(UserWarning, match="only the first"):
        shallow = fit(methods.SubEnsemble(num_members=2, head_depth=0), init=three)
    chex.assert_trees_all_equal(shallow.member(0), three.member(0))


def test_noise_and_members_combine(three):
    with pytest.warns(UserWarning, match="not trained for mcsd"):
        ensemble = fit("mcsd", drop_rate=0.5, num_members=4, head_depth=1, init=three)
    chex.assert_trees_all_equal(ensemble.trunk, three.trunk)
    samples = uqjax.sample(ensemble, DATA["x_test"], key=KEY, num_samples=40).reshape(10, 4, -1)
    assert samples.std(axis=0).mean(axis=-1).min() > 1e-3
    assert samples.mean(axis=0).std(axis=0).mean() > 1e-3


def test_sbn_is_fitted_onto_a_run_without_retraining():
    source = fit("deterministic")
    ensemble = uqjax.fit("sbn", None, DATA, key=KEY, init=source)
    for name, layer in source.heads.items():
        chex.assert_trees_all_equal(ensemble.heads[name]["params"], layer["params"])
    assert uqjax.sample(ensemble, DATA["x_test"], key=KEY).std(axis=0).min() > 0
    back = uqjax.fit("deterministic", None, DATA, key=KEY, init=ensemble, epochs=0)
    assert jax.tree.structure(back) == jax.tree.structure(source)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": "mlp"}, "Leave out model"),
        ({"num_members": 4, "input_mean": 5}, "their own normalisation"),
        (
            {"data": tiny.lines(), "task": "regression", "new_output": False},
            "other classes or targets",
        ),
    ],
)
def test_init_must_fit(three, options, message):
    with pytest.raises(InputError, match=message):
        fit("deterministic", init=three, **options)
