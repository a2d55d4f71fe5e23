"""Methods from outside the package. `plugin/` stands for an installed package with one."""

import dataclasses
import functools
import json
import signal
import time
from pathlib import Path
from typing import Literal

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uqjax
from tests import tiny
from tests.tiny import KEY, command
from uqjax import InputError
from uqjax.methods import MCSD, Method, Noise, register, registry
from uqjax.models.noise import BranchNoise

PLUGIN = Path(__file__).parent / "plugin"
DATA = tiny.blobs()
fit = functools.partial(uqjax.fit, data=DATA, key=KEY, progress=False)
frozen = dataclasses.dataclass(frozen=True, kw_only=True)


@pytest.fixture
def installed(monkeypatch):
    monkeypatch.syspath_prepend(PLUGIN)
    monkeypatch.setenv("PYTHONPATH", str(PLUGIN))
    registry._load_entry_points.cache_clear()
    with pytest.warns(UserWarning, match="weight_average:Missing cannot be loaded"):
        registry.all_methods()


@pytest.mark.slow
def test_an_installed_method_trains_resumes_after_a_kill_loads_and_compares(installed, tmp_path):
    assert len((PLUGIN / "weight_average.py").read_text().splitlines()) < 40
    data, workdir = tiny.saved(tmp_path / "data.npz", DATA), tmp_path / "killed"
    flags = {"method": "weight_average", "dataset": data, "model": "mlp", "epochs": 300}
    flags |= {"spread": 0.2, "first_step": 3}
    with tiny.start("train", **flags, checkpoint_seconds=0, workdir=workdir) as job:
        while job.poll() is None and not any(workdir.glob("checkpoints/*[0-9]")):
            time.sleep(0.002)
        job.kill()
    assert job.returncode == -signal.SIGKILL
    assert "Resuming at step" in command("train", **flags, workdir=workdir).stderr
    whole = fit("weight_average", "mlp", epochs=300, spread=0.2, first_step=3)
    chex.assert_trees_all_equal(uqjax.load(workdir), whole)

    command("train", method="det", dataset=data, model="mlp", epochs=1, workdir=tmp_path / "det")
    rows = command("compare", str(workdir), str(tmp_path / "det"), "--json").json["rows"]
    assert [(row["name"], row["num_samples"]) for row in rows] == [
        ("weight_average", 50),
        ("deterministic", 1),
    ]
    assert rows[0]["nll"] == pytest.approx(uqjax.evaluate(whole, DATA, key=KEY)["nll"])
    search = command("tune", "--json", "--rates", "0", "3", workdir=workdir).json
    assert search["sampling_rate"] == 0

    del registry._methods["weight_average"]
    assert "Install the package 'weight-average'" in command("evaluate", workdir=workdir).message


@pytest.mark.slow
def test_an_installed_method_is_tuned(installed, tmp_path):
    flags = {"method": "weight_average", "dataset": tiny.saved(tmp_path / "data.npz", DATA)}
    flags |= {"model": "mlp", "epochs": 10}
    found = command("tune", "--json", "--rates", "0.01", "3", **flags, workdir=tmp_path / "a").json
    assert (found["spread"], Path(found["workdir"]).name) == (0.01, "spread-0.01")
    flags |= {"search": "first_step", "workdir": tmp_path / "b"}
    assert command("tune", "--json", "--rates", "0", "30", **flags).json["first_step"] == 30
    assert "whole number" in command("tune", rates=0.5, **flags).message


@pytest.mark.slow
def test_what_is_carried_is_the_mean_of_the_iterates(installed):
    iterates = []

    def record(row, ensemble):
        iterates.append(ensemble.member_variables(0)["params"])

    options = {"batch_size": 144, "epochs": 5, "learning_rate": 0.05, "callback": record}
    ensemble = fit("weight_average", "resmlp", first_step=2, **options)
    expected = jax.tree.map(lambda *each: np.mean(each, axis=0), *iterates[2:])
    chex.assert_trees_all_close(ensemble.member_variables(0)["mean"], expected, atol=1e-6)

    more = fit("weight_average", None, init=ensemble, num_members=2)
    chex.assert_trees_all_equal(more.member_variables(0), ensemble.member_variables(0))
    with pytest.raises(InputError, match="not trained for weight_average"):
        fit("weight_average", None, init=fit("det", "mlp", epochs=1), num_members=2)


def test_a_penalty_of_squared_kernels_is_weight_decay():
    @frozen
    class Decay(Method):
        name = "decay"

        def penalty(self, variables):
            return 0.05 * sum(
                (p["linear"]["kernel"] ** 2).sum() for p in variables["params"].values()
            )

    own = fit(Decay(), "mlp", epochs=2, weight_decay=0, optimizer="sgd")
    plain = fit("det", "mlp", epochs=2, weight_decay=0.1, optimizer="sgd")
    chex.assert_trees_all_close(own.heads, plain.heads, atol=1e-5)


def test_wrapped_layers_and_a_new_output_layer_train_and_load(tmp_path):
    @register
    @frozen
    class Scaled(Method):
        name = "scaled"

        def wrap_layer(self, layer, x, call):
            return call(x * layer.param("factor", nn.initializers.ones, x.shape[-1:]))

        def output_layer(self, num_outputs):
            return nn.Dense(num_outputs, use_bias=False, name="last")

    source = fit("det", "mlp", epochs=1)
    fit("scaled", None, init=source, epochs=2, learning_rate=0.01, workdir=tmp_path)
    ensemble = uqjax.load(tmp_path)
    params, x = ensemble.member_variables(0)["params"], ensemble.scaling(DATA["x_test"])
    for name in ("dense1", "dense2", "dense3"):
        layer = params[name]["linear"]
        assert abs(layer["factor"] - 1).max() > 0.01
        x = np.maximum(x * layer["factor"] @ layer["kernel"] + layer["bias"], 0)
    np.testing.assert_allclose(uqjax.features(ensemble, DATA["x_test"]), x, atol=1e-5)
    last = params["output"]["last"]
    logits = uqjax.sample(ensemble, DATA["x_test"], key=KEY)[0]
    np.testing.assert_allclose(logits, x * last["factor"] @ last["kernel"], atol=1e-5)
    kernels = [
        e.member_variables(0)["params"]["dense2"]["linear"]["kernel"] for e in (source, ensemble)
    ]
    assert np.corrcoef(np.reshape(kernels, (2, -1)))[0, 1] > 0.9


@dataclasses.dataclass(frozen=True)
class DepthAndActivations(BranchNoise):
    def on_activation(self, key, x, depth):
        return x + 0.3 * jax.random.normal(key, x.shape[1:])


@dataclasses.dataclass(frozen=True)
class SoftGates(BranchNoise):
    """Its gates have several values, and an axis over the examples."""

    def gate(self, key, depth, batch_size):
        return jax.random.randint(key, (batch_size,), 0, 3) / 2


@dataclasses.dataclass(frozen=True)
class ShiftedWeights(Noise):
    def on_variables(self, key, variables):
        shift = 0.02 * jax.random.normal(key)
        return variables | {"params": jax.tree.map(lambda p: p + shift, variables["params"])}


@pytest.mark.slow
@pytest.mark.parametrize(
    "noise",
    [
        DepthAndActivations(0.5, stratified=True),
        DepthAndActivations(0.0),
        SoftGates(0.5, stratified=True),
        ShiftedWeights(),
    ],
    ids=repr,
)
def test_a_new_hook_gives_the_same_samples_under_every_sampler(noise):
    @frozen
    class Own(Method):
        name = "own"

        def sampling_noise(self):
            return noise

    ensemble, x = tiny.random_ensemble(Own(), "resmlp", DATA), DATA["x_test"][:3]
    samples = {
        s: uqjax.sample(ensemble, x, key=KEY, sampler=s) for s in ("vmap", "loop", "tree", None)
    }
    for each in samples.values():
        np.testing.assert_allclose(each, samples["vmap"], rtol=1e-5, atol=1e-5)
    # Dropping the 4 blocks alone would give at most 16 different samples.
    assert len(np.unique(np.round(samples["tree"][:, 0], 4), axis=0)) > 16


def test_a_run_names_its_method_and_nothing_is_imported_from_it(tmp_path):
    @frozen
    class Disguised(MCSD):
        pass

    with pytest.raises(InputError, match="Disguised is not registered"):
        fit(Disguised(), "resmlp", workdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()

    uqjax.save(fit("det", "mlp", epochs=1), tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config |= {"method": {"name": "os.system"}, "method_package": None}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=r"'os\.system', is not known here\. Import the module"):
        uqjax.load(tmp_path)


def test_options_of_each_type_become_flags_and_are_stored(tmp_path):
    @register
    @frozen
    class Typed(Method):
        name = "typed"
        masks: int = 1  # For mcsd, this flag takes a word.
        sizes: tuple[float, ...] = (1.0,)
        kind: Literal[1, 2] = 1

    flags = {"method": "typed", "dataset": "toy", "epochs": 1, "workdir": tmp_path}
    assert command("train", "--sizes", "2", "3", masks=4, kind=2, **flags).status == 0
    assert uqjax.load(tmp_path).spec.method == Typed(masks=4, sizes=(2.0, 3.0), kind=2)


@pytest.mark.parametrize(
    ("name", "field", "message"),
    [
        ("mcsd", ("a", int, 1), "belongs to uqjax.methods.mcsd.MCSD"),
        ("My Method", ("a", int, 1), "lower case"),
        ("mine", ("momentum", float, 0.5), "uses that word already"),
        ("mine", ("a", int), "needs a default"),
        ("mine", ("a", jnp.dtype, None), "a type that a flag can give"),
    ],
)
def test_a_method_that_could_not_be_stored_is_refused(name, field, message):
    options = {"bases": (Method,), "namespace": {"name": name}, "frozen": True, "kw_only": True}
    with pytest.raises(InputError, match=message):
        register(dataclasses.make_dataclass("Mine", [field], **options))


def test_members_that_are_taken_over_stay_as_they_ended():
    @frozen
    class Halved(Method):
        name = "halved"

        def extra_variables(self, variables):
            return {"steps": {"output": {"count": jnp.zeros(())}}}

        def after_step(self, variables, step, num_steps):
            return variables | {"steps": {"output": {"count": step + 1.0}}}

        def after_training(self, variables, forward, data, key):
            return variables | {"params": jax.tree.map(lambda p: p / 2, variables["params"])}

    first = fit(Halved(), "mlp", epochs=2)
    grown = fit(Halved(num_members=2), None, init=first)
    chex.assert_trees_all_equal(grown.member_variables(0), first.member_variables(0))
    assert (
        fit(Halved(), None, init=first, epochs=0).member_variables(0)["steps"]["output"]["count"]
        == 8
    )


def test_a_method_that_is_given_as_an_object_inherits_no_option():
    source = fit("mc_dropout", "mlp", epochs=1, drop_rate=0.3)
    for method, rate in [("mc_dropout", 0.3), (uqjax.methods.MCDropout(), 0.1)]:
        assert fit(method, None, init=source, epochs=0).noise.rate == rate


class Undeclared(Noise):
    def __init__(self):
        self.rate = 0.5


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"sampling_noise": lambda self: Undeclared()}, "no __init__ of its own"),
        ({"sampling_noise": lambda self: ShiftedWeights}, "must be an instance"),
        ({"scale": uqjax.methods.option(0.1, "")}, "Put @dataclasses.dataclass"),
        ({"after_step": lambda *_: None}, "must return variables"),
        ({"extra_variables": lambda *_: {"count": 0}}, "arranged like 'params'"),
        ({"extra_variables": lambda *_: {"part": {"stage1_1": {}}}}, "all or none"),
    ],
)
def test_a_mistake_in_a_hook_is_named(hooks, message):
    with pytest.raises(InputError, match=message):
        fit(type("Mine", (Method,), {"name": "mine"} | hooks), "resmlp", epochs=1)
