import dataclasses

import chex
import pytest

import uqjax
from tests import tiny
from tests.tiny import KEY
from tests.training.test_loop import states
from uqjax import InputError, methods
from uqjax.training.resolve import resolve
from uqjax.training.summary import describe_job

IMAGES = tiny.images()
THREE = methods.SubEnsemble(num_members=3)


def lengths(method=THREE, **options):
    job = tiny.job(method, "mlp", IMAGES, batch_size=8, **options)
    return [phase.epochs for phase in job.phases]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"epochs": 50}, [50, 10, 10]),
        ({"epochs": 180}, [180, 2, 2]),
        ({"epochs": 31}, [31, 29, 29]),
        ({"epochs": 30}, [30, 30, 30]),
        ({"epochs": 4}, [4, 4, 4]),
        ({"epochs": 50, "head_epochs": 20}, [50, 20, 20]),
        ({"epochs": 50, "warm_heads": False}, [50, 50, 50]),
        ({"epochs": 50, "heads_together": True}, [50, 10]),
    ],
)
def test_only_warm_heads_after_a_long_training_train_briefly(options, expected):
    assert lengths(**options) == expected


def test_heads_that_gather_weights_train_as_long_as_the_first():
    assert lengths(methods.SWAG(num_members=2, head_depth=1), epochs=50) == [50, 50]


@pytest.mark.slow
@pytest.mark.parametrize("first", [methods.Deterministic(), methods.SubEnsemble(num_members=1)])
def test_heads_on_a_long_run_train_briefly_unless_epochs_are_given(first):
    init = uqjax.fit(first, "mlp", IMAGES, key=KEY, epochs=50, batch_size=8, calibrate=False)
    assert lengths(init=init) == [10, 10]
    assert lengths(init=init, epochs=40) == [40, 40]
    assert lengths(init=init, head_epochs=3) == [3, 3]


@pytest.mark.slow
def test_a_chain_of_runs_remembers_how_long_its_first_member_trained(tmp_path):
    def stored(name, method, **options):
        options |= {"key": KEY, "batch_size": 8, "calibrate": False, "workdir": tmp_path / name}
        uqjax.fit(method, "mlp", IMAGES, **options)
        return uqjax.load(tmp_path / name)

    two, five = (methods.SubEnsemble(num_members=count) for count in (2, 5))
    plain = stored("plain", "deterministic", epochs=48)
    tuned = stored("tuned", "deterministic", init=plain, epochs=2)
    heads = stored("heads", two, init=tuned)
    assert (heads.spec.training.epochs, heads.spec.training.head_epochs) == (10, None)
    stored("heads", two, init=tuned, epochs=10)  # The length that it reports names the same run.
    assert lengths(five, init=stored("copy", two, init=heads, epochs=0)) == [10, 10, 10]


@pytest.mark.slow
def test_fresh_heads_do_not_inherit_the_length_of_warm_ones():
    init = uqjax.fit(THREE, "mlp", IMAGES, key=KEY, epochs=50, batch_size=8, calibrate=False)
    four = methods.SubEnsemble(num_members=4)
    assert lengths(four, init=init) == [10]
    assert lengths(four, init=init, warm_heads=False) == [50]


@pytest.mark.slow
def test_a_short_head_has_its_own_schedule_and_resumes_at_any_epoch():
    options = {"batch_size": 8, "schedule": "step"}
    job = tiny.job(THREE, "mlp", IMAGES, epochs=8, head_epochs=4, **options)
    assert "8 epochs and 4 for each further head" in describe_job(job)
    every = states(job)
    history = every[-1].history
    assert [row["member"] for row in history] == [0] * 8 + [1] * 4 + [2] * 4
    peak = job.spec.training.learning_rate
    rates = [row["learning_rate"] / peak for row in history[8:]]
    assert rates == pytest.approx([1, 1, 0.1, 0.01] * 2)
    for epochs in (7, 8, 9, 12, 13):
        (state,) = (x for x in every if x.step == epochs * job.steps_per_epoch)
        last = states(job, state)[-1]
        chex.assert_trees_all_equal(last.ensemble, every[-1].ensemble)
        assert (last.step, last.history) == (job.num_steps, history)


def test_head_epochs_need_further_heads():
    with pytest.raises(InputError, match="head_epochs is for heads on a trunk"):
        lengths(methods.DeepEnsemble(), head_epochs=2)
    with pytest.raises(InputError, match="head_epochs is for further heads"):
        lengths(dataclasses.replace(THREE, num_members=1), head_epochs=2)


def test_a_run_whose_heads_were_as_long_as_its_trunk_resumes_so():
    spec = tiny.job(THREE, "mlp", IMAGES, batch_size=8, epochs=50).spec
    stored = dataclasses.replace(
        spec, training=dataclasses.replace(spec.training, head_epochs=None)
    )
    job = resolve({"dataset": IMAGES, "epochs": 50}, resumed=stored)
    assert [phase.epochs for phase in job.phases] == [50, 50, 50]


@pytest.mark.parametrize("epochs", ["many", -1, 2.5])
def test_bad_epochs_are_named_before_they_set_the_heads_length(epochs):
    with pytest.raises(InputError, match="epochs must be"):
        lengths(epochs=epochs)
