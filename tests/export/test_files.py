"""The command, the decisions and metadata in a file, and what is refused."""

import dataclasses
import json
import subprocess
import sys
from typing import get_args

import jax
import numpy as np
import pytest
from PIL import Image

import uqjax
from tests import tiny
from tests.export.exported import run
from tests.test_docs import examples
from uqjax import InputError, methods
from uqjax.calibration._conformal import ConformalScore
from uqjax.exporting import limits, metadata, onnx_file, onnx_operations
from uqjax.inputs.decoding import conform
from uqjax.tasks import Classification
from uqjax.tasks.decisions import Decisions

DATA = tiny.blobs()


@pytest.fixture(scope="module")
def ensemble():
    return tiny.random_ensemble(methods.MCDropout(drop_rate=0.3), "mlp", DATA)


@pytest.fixture(scope="module")
def workdir(ensemble, tmp_path_factory):
    """A run with decisions whose thresholds divide the test rows."""
    uqjax.save(ensemble, workdir := tmp_path_factory.mktemp("export") / "run")
    scaling = {"scaling": {"fitted": {"temperature": 0.5, "sample_temperature": 2}}}
    options = {"key": jax.random.key(5), "num_samples": 4, "decisions": scaling}
    middle = float(np.median(uqjax.predict(ensemble, DATA["x_test"], **options)["confidence"]))
    decisions = scaling | {
        "conformal": {
            "fitted": {"coverage": 0.5, "score": "aps", "threshold": -np.log(1 - middle)}
        },
        "abstention": {"fitted": {"risk": 0.5, "threshold": middle}},
    }
    sampling = {"num_samples": 4, "sampling_rate": 0.3, "seed": 5}
    (workdir / "decisions.json").write_text(json.dumps(decisions | sampling))
    return workdir


def members(found):
    return [{str(i) for i in np.flatnonzero(row)} for row in found["set"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "absent"), [("onnx", ["jax", "onnx"]), ("stablehlo", ["flax", "onnxruntime"])]
)
def test_the_command_puts_the_runs_decisions_inside(workdir, tmp_path, suffix, absent):
    path, x = tmp_path / f"model.{suffix}", DATA["x_test"]
    printed = tiny.command("export", "--json", workdir=workdir, output=path).json
    assert printed["bytes"] == path.stat().st_size
    assert printed["metadata"]["sampling"]["seed"] == 5
    assert str(tiny.ROOT).encode() not in path.read_bytes()

    found, expected = run(path, x), uqjax.predict(uqjax.load(workdir), x, key=jax.random.key(5))
    np.testing.assert_allclose(found["probabilities"].max(1), expected["confidence"], atol=1e-5)
    np.testing.assert_allclose(found["epistemic"], expected["epistemic"], atol=1e-5)
    assert found["abstain"].tolist() == expected["abstain"].tolist()
    assert members(found) == [set(names.split("|")) for names in expected["set"]]
    assert (found["abstain"].sum(), len(set(expected["set_size"]))) == (20, 2)

    (example,) = (code for code in examples("docs/export.md") if path.name in code)
    code = f"import sys; sys.modules.update(dict.fromkeys({['uqjax', *absent]}))\n{example}"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    best = run(path, np.full((1, 4), 128))["probabilities"].argmax()
    assert printed.startswith(str([str(best)] * 3))

    # An export may replace an earlier one, and the decisions hold under another seed.
    assert tiny.command("export", workdir=workdir, output=path, seed=6).status == 0
    other = uqjax.predict(uqjax.load(workdir), x, key=jax.random.key(6))
    assert run(path, x)["abstain"].tolist() == other["abstain"].tolist()
    assert tiny.command("export", workdir=workdir, output=path, calibrate=False).status == 0
    assert "abstain" not in run(path, x)


@pytest.mark.parametrize("score", get_args(ConformalScore))
def test_each_kind_of_set_among_many_classes(score):
    logits, task = np.random.default_rng(0).normal(size=(50, 12)), Classification(("a",) * 12)
    threshold = {"lac": 2.5, "aps": 2.0, "raps": 0.9}[score]
    fitted = Decisions.of_entries(
        {"conformal": {"fitted": {"score": score, "threshold": threshold}}}
    )
    model = onnx_file.serialise(
        lambda x: [task.predict(x[None], fitted).set],
        jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), 12), np.float32),
        {"outputs": ["set"]},
    )
    (found,) = onnx_file.load(model)(np.float32(logits))
    expected = uqjax.calibration.conformal_sets(logits, threshold, score=score, from_logits=True)
    assert 0.2 < found.mean() < 0.8
    assert np.array_equal(found, expected)


def test_a_table_is_encoded_by_the_metadata_alone(tmp_path):
    random = np.random.default_rng(0)
    rows = [
        {"size": "" if i % 7 == 0 else f"{random.normal():.3f}", "kind": "AB"[i % 2], "y": i / 3}
        for i in range(60)
    ]
    lines = [",".join(map(str, row)) for row in [rows[0], *(row.values() for row in rows)]]
    (table := tmp_path / "table.csv").write_text("\n".join(lines))
    decisions = {
        "scaling": {"fitted": {"variance_scale": [2.0]}},
        "conformal": {"fitted": {"radius": [1.5]}},
    }
    path, options = tmp_path / "m.onnx", {"key": tiny.KEY, "decisions": decisions}
    with pytest.warns(UserWarning, match="is '', missing"):  # noqa: PT031
        spec = tiny.job(methods.DeepEnsemble(num_members=2), "mlp", str(table), target="y").spec
        weights = [tiny.random_variables(spec.variable_shapes(), seed) for seed in range(2)]
        expected = uqjax.predict(model := tiny.ensemble_of(spec, weights), table, **options)
    features = uqjax.export(model, path, **options)["metadata"]["inputs"]["features"]

    def value(row, column, categories=None, is_missing=False):
        if categories:
            return categories.index(row[column])
        return row[column] == "" if is_missing else float(row[column] or "nan")

    found = run(path, [[value(row, **feature) for feature in features] for row in rows])
    assert len(features) == 3
    for name, values in found.items():
        np.testing.assert_allclose(values[:, 0], expected[name], atol=1e-4, err_msg=name)


def test_an_image_is_resized_by_the_metadata_alone():
    spec = tiny.job(methods.MCSD(), "resnet8", tiny.images(channels=3)).spec
    scaling = dataclasses.replace(spec.scaling, crop=0.8, crop_mode="center_floor")
    inputs = metadata.describe(dataclasses.replace(spec, scaling=scaling), [], {}, {})["inputs"]
    resize = inputs["resize"]
    assert (inputs["range"], resize["mode"], resize["crop_offset"]) == ([0, 255], "cover", "floor")
    assert (resize["size"], resize["crop"]) == ([10, 10], [8, 8])

    photo = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    resample = Image.Resampling[resize["interpolation"].upper()]
    by_hand = np.array(Image.fromarray(photo).resize((15, 10), resample))[1:9, 3:11]
    assert np.array_equal(by_hand, conform(photo, scaling))


def test_a_file_that_disagrees_with_predict_is_not_written(ensemble, tmp_path, monkeypatch):
    monkeypatch.setitem(onnx_operations.RULES, "max", onnx_operations.RULES["min"])
    with pytest.raises(InputError, match="differs from that of predict"):
        uqjax.export(ensemble, tmp_path / "model.onnx", num_samples=4)
    assert tiny.contents(tmp_path) == {}


@pytest.mark.parametrize("name", ["model.onnx", "model.stablehlo"])
def test_weights_and_noise_that_are_too_large_together(ensemble, tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_BYTES", sum(x.nbytes for x in jax.tree.leaves(ensemble)))
    with pytest.raises(InputError, match="must stay under 2 GiB"):
        uqjax.export(ensemble, tmp_path / name, num_samples=4)
    assert tiny.contents(tmp_path) == {}


@pytest.mark.parametrize("name", ["theirs.onnx", "theirs.stablehlo"])
def test_a_strangers_file_needs_overwrite(workdir, tmp_path, name):
    (path := tmp_path / name).write_text("mine")
    assert "--overwrite" in tiny.command("export", workdir=workdir, output=path).message
    assert path.read_text() == "mine"
    assert tiny.command("export", "--overwrite", workdir=workdir, output=path).status == 0
    assert path.stat().st_size > 10_000


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("model.pt", {}, "use model.onnx or model.stablehlo"),
        ("missing/model.onnx", {}, "a folder that exists"),
        ("model.onnx", {"mirror": True}, "mirror are for images"),
        ("model.onnx", {"num_samples": 0}, "num_samples"),
        ("model.onnx", {"key": 3}, "key must be a PRNG key"),
    ],
)
def test_bad_arguments(ensemble, tmp_path, name, options, reason):
    with pytest.raises(InputError, match=reason):
        uqjax.export(ensemble, tmp_path / name, **options)


def test_without_the_extra(ensemble, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "uqjax.exporting.onnx_file")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"onnxruntime.*uqjax\[onnx\]"):
        uqjax.export(ensemble, tmp_path / "model.onnx")
