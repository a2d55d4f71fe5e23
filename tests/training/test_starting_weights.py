"""What becomes of trained weights: their output layer, their normalisation and the method."""

import json

import chex
import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file
from scipy.special import log_softmax

import uqjax
from tests import tiny
from tests.models.test_pretrained import state_dict
from tests.models.vit_files import (
    PIXELS,
    forward,
    random_tensors,
    save_as_timm,
    save_as_transformers,
)
from tests.tiny import KEY
from uqjax import InputError, methods
from uqjax.machine.signals import Stopped
from uqjax.methods.mcsd import rates_for
from uqjax.runs.fit import prepare
from uqjax.sampling.damage import block_damage
from uqjax.training import loop
from uqjax.training.summary import describe_job

IMAGES, TABLE = tiny.images(side=12, channels=3), tiny.blobs()
NAMES = ["black", "grey", "white"]
NAMED = IMAGES | {"classes": NAMES}
BODY = {name: x for name, x in random_tensors().items() if not name.startswith("head")}
QUIET = {"key": KEY, "progress": False, "calibrate": False, "feature_scores": False}


def with_head(labels=IMAGES["y_train"]):
    """The tiny transformer, with an output layer that fits these labels of the training images."""
    x = (IMAGES["x_train"] / 255 - PIXELS["image_mean"]) / PIXELS["image_std"]
    features = np.c_[forward(BODY, x, 1e-6), np.ones(len(x))]
    layer = np.linalg.lstsq(features, np.eye(labels.max() + 1)[labels], rcond=1e-3)[0].T
    layer = 10 * layer.astype(np.float32)
    return BODY | {"head.weight": layer[:, :-1].copy(), "head.bias": layer[:, -1].copy()}


def named(folder, names, outputs):
    """A folder whose output `outputs[k]` stands for class k."""
    config = {"id2label": dict(enumerate(names)), "layer_norm_eps": 1e-6}
    return save_as_transformers(folder, with_head(np.array(outputs)[IMAGES["y_train"]]), config)


def error(job):
    model = uqjax.Ensemble.of(loop.initial_state(job).ensemble)
    logits = uqjax.sample(model, IMAGES["x_test"], key=KEY)[0]
    return (logits.argmax(axis=1) != job.data.test.targets).mean()


@pytest.mark.parametrize(
    ("names", "outputs"),
    [(["White", "black", "grey"], [1, 2, 0]), (["grey", "red", "white", "black"], [3, 0, 2])],
)
def test_outputs_are_matched_to_classes_by_name(tmp_path, names, outputs):
    init = named(tmp_path, names, outputs)
    job = prepare({"method": "det", "init": init, "dataset": NAMED, "epochs": 0})
    assert job.spec.provenance.init_outputs == tuple(outputs)
    assert error(job) == 0


def test_timms_label_names_count_too(tmp_path):
    path = save_as_timm(tmp_path, with_head(2 - IMAGES["y_train"])) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"label_names": NAMES[::-1]}))
    assert error(prepare({"method": "det", "init": tmp_path, "dataset": NAMED})) == 0


@pytest.mark.parametrize(
    ("names", "outputs", "data", "is_kept"),
    [
        (["cat", "dog", "cow"], [0, 1, 2], NAMED, False),
        (["cat", "dog", "cow"], [0, 1, 2], IMAGES, True),  # Numbers cannot contradict names.
        (["LABEL_0", "LABEL_1", "LABEL_2"], [0, 1, 2], NAMED, True),
        (["LABEL_0", "LABEL_1", "LABEL_2"], [1, 2, 0], NAMED, False),
    ],
)
def test_a_layer_is_kept_only_if_it_predicts_the_classes(tmp_path, names, outputs, data, is_kept):
    job = prepare({"init": named(tmp_path, names, outputs), "dataset": data})
    assert job.spec.training.new_output != is_kept
    assert job.spec.method.name == ("laplace" if is_kept else "sub_ensemble")
    assert ("new, because init" in describe_job(job)) != is_kept


def test_a_layer_for_other_classes_is_not_evaluated_silently(tmp_path):
    given = {"init": save_as_timm(tmp_path, with_head((IMAGES["y_train"] + 1) % 3)), "epochs": 0}
    with pytest.raises(InputError, match=r"gets only \d% of these training rows right"):
        prepare(given | {"dataset": IMAGES})
    assert error(prepare(given | {"dataset": IMAGES, "new_output": False, "method": "det"})) == 1


@pytest.mark.parametrize("outputs", [[0, 1, 2], [0, 2, 1]])
def test_classes_may_have_been_sorted_as_torchvision_does(tmp_path, outputs):
    init = save_as_timm(tmp_path, with_head(np.array(outputs)[IMAGES["y_train"]]))
    labels = {n: np.array(["s1", "s2", "s10"])[IMAGES[n]] for n in ("y_train", "y_test")}
    assert error(prepare({"method": "det", "init": init, "dataset": IMAGES | labels})) == 0


def test_a_resumed_run_keeps_its_method_and_its_outputs(tmp_path):
    init, run = named(tmp_path / "hub", NAMES[::-1], [2, 1, 0]), tmp_path / "run"
    spec = uqjax.fit("det", None, NAMED, init=init, epochs=0, workdir=run, **QUIET).spec
    again = prepare({"dataset": NAMED}, run).spec
    assert (again.method, again.provenance.init) == (spec.method, spec.provenance.init)


@pytest.fixture(scope="module")
def trained():
    return uqjax.fit("det", "resmlp", TABLE, epochs=10, learning_rate=0.01, **QUIET)


def test_a_runs_numbered_classes_are_measured_too(trained):
    fewer = TABLE | {name: TABLE[name][:120] for name in ("x_train", "y_train")}
    shifted = fewer | {"y_train": (fewer["y_train"] + 1) % 3}
    for data, is_new in (fewer, False), (shifted, True), (TABLE | {"classes": NAMES}, True):
        assert prepare({"init": trained, "dataset": data}).spec.training.new_output == is_new


@pytest.mark.parametrize(
    ("given", "method", "reason"),
    [
        ({"dataset": TABLE}, "deep_ensemble", "the default for a table"),
        ({"dataset": TABLE, "num_members": 2}, "deep_ensemble", "the default for a table"),
        ({"dataset": TABLE, "drop_rate": 0.2}, "mcsd", "because drop_rate is given"),
        ({"dataset": TABLE, "head_depth": 1}, "mcsd", "because head_depth is given"),
        ({"model": "resmlp"}, "mcsd", "the default for images"),
        ({"dataset": IMAGES, "model": "mlp"}, "deep_ensemble", "no residual blocks"),
    ],
)
def test_the_data_decides_the_method(given, method, reason):
    job = prepare(given)
    assert job.spec.method.name == method
    assert reason in describe_job(job).splitlines()[0]


def test_the_method_for_a_trained_network(trained):
    def method(init=trained, data=TABLE, **given):
        return prepare({"init": init, "dataset": data} | given).spec.method

    noisy = TABLE | {"y_train": np.where(np.arange(160) % 5, TABLE["y_train"], 0)}
    assert method().name == "laplace"
    assert method(data=noisy).name == method(epochs=3).name == "mcsd"
    assert method(new_output=True).name == "sub_ensemble"
    several = tiny.random_ensemble(methods.SubEnsemble(num_members=2), "resmlp", TABLE)
    assert method(several, num_members=4) == methods.SubEnsemble(num_members=4)


def test_a_users_own_module_gets_a_method_that_works():
    for data in TABLE, IMAGES:
        network = nn.Sequential([lambda x: x.reshape(len(x), -1), nn.Dense(3)])
        assert uqjax.fit(None, network, data, epochs=1, **QUIET).num_members == 5


@pytest.mark.parametrize(
    "method",
    tiny.slow_except(["det", "mc_dropout", "deep_ensemble", "batch_ensemble", "sngp"], "det"),
)
def test_a_new_output_layer_is_trained_before_fine_tuning(tmp_path, method):
    options = {"init": save_as_timm(tmp_path, BODY), "epochs": 1, "shift": 0, **QUIET}
    model = uqjax.fit(method, None, IMAGES, **options)
    logits = uqjax.sample(model, IMAGES["x_test"], key=KEY).mean(axis=0)
    # An untrained layer has ln 3, which is 1.1.
    assert -log_softmax(logits, axis=1)[np.arange(19), IMAGES["y_test"]].mean() < 0.7


@pytest.mark.slow
def test_mcsd_measures_its_rates_on_the_probe_and_resumes(tmp_path):
    options = {"init": save_as_timm(tmp_path / "hub", BODY), "epochs": 3}
    job = prepare({"method": "mcsd", "dataset": IMAGES} | options)
    start = loop.initial_state(job).ensemble.member(0)
    shares, _ = rates_for(block_damage(job.spec, start, job.data.validation.inputs))
    assert job.spec.method.block_rates == shares

    options |= {"workdir": tmp_path / "run"} | QUIET
    with pytest.raises(Stopped):
        uqjax.fit("mcsd", None, IMAGES, callback=tiny.interrupt_at(1), **options)
    resumed = uqjax.fit(None, None, IMAGES, callback=lambda row: None, **options)
    chex.assert_trees_all_equal(resumed.heads, loop.train_to_end(job).heads)


def test_fine_tuning_on_few_rows_takes_smaller_steps(tmp_path):
    save_file(state_dict(blocks=1), init := tmp_path / "net.safetensors")
    given = {"method": "det", "init": init, "input_mean": 0.5, "input_std": 0.2}
    rates = []
    for rows in 500, 2000:
        data = np.resize(IMAGES["x_train"], (rows, 12, 12, 3)), np.arange(rows) % 3
        rates.append(prepare(given | {"dataset": data}).spec.training.learning_rate)
    assert rates == [0.003, 0.006]


@pytest.mark.parametrize(
    ("method", "stays"), tiny.slow_except([("det", True), ("sbn", False)], ("det", True))
)
def test_batch_norm_stays_as_the_probe_saw_it(trained, method, stays):
    model = uqjax.fit(method, None, TABLE, init=trained, new_output=True, epochs=1, **QUIET)
    old, new = (m.member_variables(0)["batch_stats"]["stage2_1"] for m in (trained, model))
    assert jax.tree.all(jax.tree.map(np.array_equal, old, new)) == stays


def test_sngps_length_scale_follows_trained_features(tmp_path):
    job = prepare({"method": "sngp", "init": save_as_timm(tmp_path, BODY), "dataset": IMAGES})
    x = (job.data.train.inputs / 255 - PIXELS["image_mean"]) / PIXELS["image_std"]
    features = forward(BODY, x, 1e-6)
    distance = np.sqrt(np.square(features - features[:, None]).mean())
    assert job.spec.method.length_scale == pytest.approx(distance, rel=0.05)


def test_heads_on_few_rows_get_enough_steps(tmp_path):
    job = prepare({"init": save_as_timm(tmp_path, BODY), "dataset": IMAGES})
    assert (job.spec.method.name, job.num_steps) == ("sub_ensemble", 5 * 200)


def test_further_heads_on_a_weights_file_train_for_the_given_epochs(tmp_path):
    init = save_as_timm(tmp_path, with_head())
    job = prepare({"init": init, "dataset": IMAGES, "method": "sub_ensemble", "epochs": 100})
    assert job.spec.training.warm_heads
    assert {phase.epochs for phase in job.phases} == {100}


def test_a_bare_imagenet_resnet_gets_imagenets_normalisation(tmp_path):
    tensors = {"fc.weight": np.zeros((1000, 512)), "fc.bias": np.zeros(1000)}
    layers = [("conv1", "bn1", 64, 3, 7)]
    for n, (inputs, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        layers.append((f"layer{n}.0.conv1", f"layer{n}.0.bn1", width, inputs, 3))
        layers.append((f"layer{n}.0.conv2", f"layer{n}.0.bn2", width, width, 3))
    for conv, norm, outputs, inputs, side in layers:
        tensors[f"{conv}.weight"] = np.zeros((outputs, inputs, side, side), np.float16)
        for leaf in "weight", "bias", "running_mean", "running_var":
            tensors[f"{norm}.{leaf}"] = np.ones(outputs)
    save_file(tensors, init := tmp_path / "net.safetensors")
    scaling = prepare({"init": init, "dataset": IMAGES}).spec.scaling
    assert (scaling.mean, scaling.std) == ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@pytest.mark.parametrize("as_pair", [False, True])
def test_a_column_that_init_has_no_weights_for_is_refused_by_name(as_pair):
    def data(**columns):
        x = pd.DataFrame(TABLE["x_train"], columns=list("abcd")).assign(**columns)
        if as_pair:
            return {"dataset": (x, TABLE["y_train"])}
        return {"dataset": x.assign(y=TABLE["y_train"]), "target": "y"}

    first = uqjax.Ensemble.of(loop.initial_state(prepare(data() | {"method": "det"})).ensemble)
    given = {"init": first, "new_output": True} | data(age=np.linspace(0, 1, 160))
    with pytest.raises(InputError, match="no weights for 'age'"):
        prepare(given)
    assert prepare(given | {"ignore": ["age"]}).spec.scaling.shape == (4,)


def test_further_whole_networks_start_from_weights_that_training_from_scratch_cannot_match(
    tmp_path,
):
    path = named(tmp_path / "weights", NAMES, [0, 1, 2])
    job = prepare({"method": "deep_ensemble", "dataset": NAMED, "init": path, "num_members": 3})
    assert (job.spec.kept_members, len(job.inherited)) == (0, 3)
    assert job.spec.training.learning_rate < 1e-4
    chex.assert_trees_all_equal(*job.inherited)
    with pytest.raises(InputError, match="0 epochs"):
        prepare({"method": "deep_ensemble", "dataset": NAMED, "init": path, "epochs": 0})

    scratch = uqjax.fit("deterministic", "mlp", TABLE, epochs=1, **QUIET)
    tuned = uqjax.fit("deterministic", None, TABLE, init=scratch, epochs=1, **QUIET)
    kept = [prepare({"method": "deep_ensemble", "init": each}) for each in (scratch, tuned)]
    assert [job.spec.kept_members for job in kept] == [1, 0]
