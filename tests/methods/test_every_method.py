"""What every method has, tested on the four that use the most hooks."""

import ast
import dataclasses
import inspect
import types

import chex
import jax
import numpy as np
import pytest

import uqjax
from tests import tiny
from tests.tiny import KEY, command
from uqjax import methods
from uqjax.faces.embedding import draw_twice
from uqjax.methods.registry import method_named
from uqjax.runs import ahead_of_time
from uqjax.runs.fit import prepare

OPTIONS = {
    "batch_ensemble": {},
    "swag": {"num_iterates": 3, "num_draws": 4},
    "laplace": {},
    "sngp": {"random_features": 32},
}
DATA = tiny.blobs()
each_method = pytest.mark.parametrize("method", OPTIONS)


@each_method
def test_it_is_one_file_on_public_names(method):
    tree = ast.parse(inspect.getsource(inspect.getmodule(method_named(method))))
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    ours = {name.name for node in imports if node.module.startswith("uqjax") for name in node.names}
    assert ours
    assert ours <= {*uqjax.__all__, *methods.__all__}


@pytest.mark.slow
@each_method
def test_resuming_batches_samplers_and_devices(method, tmp_path, monkeypatch):
    dataset = tiny.saved(tmp_path / "data.npz", DATA)
    options = OPTIONS[method] | {"epochs": 4, "optimizer": "sgd", "learning_rate": 0.01}
    flags = options | {"method": method, "model": "mlp", "dataset": dataset}
    on_two = tiny.start("train", "--json", devices=2, workdir=tmp_path / "two", **flags)
    with monkeypatch.context() as patch:
        tiny.interrupt_after(patch, rows=3)
        with pytest.raises(KeyboardInterrupt):
            uqjax.fit(method, "mlp", dataset, key=KEY, workdir=tmp_path / "run", **options)
    assert "Resuming at step 12" in command("train", workdir=tmp_path / "run").stderr
    model = uqjax.load(tmp_path / "run")
    chex.assert_trees_all_equal(model, uqjax.fit(method, "mlp", DATA, key=KEY, **options))

    samples = uqjax.sample(model, DATA["x_test"], key=KEY)
    alone = uqjax.sample(model, DATA["x_test"][5:6], key=KEY, num_samples=2, sampler="vmap")
    np.testing.assert_allclose(alone, samples[:2, 5:6], atol=1e-4)

    assert on_two.communicate()
    assert on_two.returncode == 0
    trained = (m.member_variables(0)["params"] for m in (model, uqjax.load(tmp_path / "two")))
    chex.assert_trees_all_close(*jax.device_get(list(trained)), atol=1e-4)


@pytest.mark.slow
@each_method
def test_it_compiles_ahead_of_time_and_lowers_for_a_tpu(method, monkeypatch):
    flags = OPTIONS[method] | {"method": method, "model": "resnet8", "batch_size": 8}
    lowered = []

    def for_tpu(traced):
        lowered.append(traced.lower(lowering_platforms=("tpu",)).as_text())
        return types.SimpleNamespace(compile=lambda: None)

    def traced(build):
        def stand_in(*arguments, **options):
            program = build(*arguments, **options)
            return types.SimpleNamespace(lower=lambda *shapes: for_tpu(program.trace(*shapes)))

        return stand_in

    for name in ("jit_for_platform", "batch_sampler"):
        monkeypatch.setattr(ahead_of_time, name, traced(getattr(ahead_of_time, name)))
    for build in ahead_of_time.programs(prepare(flags | {"dataset": tiny.images()}), None).values():
        build()
    assert len(lowered) == 2
    assert all("stablehlo.convolution" in text and "callback" not in text for text in lowered)


def test_a_noise_with_fixed_networks_must_say_how_many():
    @dataclasses.dataclass(frozen=True)
    class Uncounted(methods.Noise):
        def on_network(self, index, variables):
            return variables

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Own(methods.Method):
        name = "own"

        def sampling_noise(self):
            return Uncounted()

    with pytest.raises(uqjax.InputError, match="num_networks of Uncounted"):
        tiny.job(Own(), "mlp", DATA)


def test_both_sides_of_a_pair_of_faces_meet_the_same_fixed_networks():
    model, x = tiny.random_ensemble(methods.BatchEnsemble(), "mlp", DATA), DATA["x_test"]
    left, right = draw_twice(model, x, model.calibration.scheme, key=KEY)
    np.testing.assert_array_equal(left, right)
    np.testing.assert_array_equal(left[:, 0], uqjax.embed(model, x, key=KEY))


@pytest.mark.slow
def test_tune_goes_beyond_1_for_a_scale_and_starts_from_an_options_candidates(tmp_path):
    dataset = tiny.saved(tmp_path / "data.npz", tiny.lines())
    flags = {"dataset": dataset, "model": "mlp", "epochs": 5, "method": "laplace"}
    found = command("tune", "--json", workdir=tmp_path / "search", **flags).json
    assert {1, 10, 100} <= {trial["prior_precision"] for trial in found["trials"]}

    command("train", workdir=tmp_path / "run", posterior_scale=3.0, **flags)
    found = command("tune", "--json", workdir=tmp_path / "run").json
    losses = {trial["sampling_rate"]: trial["scaled_nll"] for trial in found["trials"]}
    assert {1.5, 3} < losses.keys()
    assert found["sampling_rate"] == min(losses, key=losses.get)
