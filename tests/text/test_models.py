import json
import pickle

import jax
import numpy as np
import pytest

import uqjax
from tests import tiny
from tests.export import exported
from tests.text.model_files import by_numpy, reviews, write_model
from tests.tiny import KEY
from uqjax.methods.registry import all_methods

MIXED = ["good", "the film was " * 6 + "bad", "a café was fine", "poor " * 15 + "red"]
DATA = reviews(240)
pytestmark = pytest.mark.filterwarnings("ignore:.*(same inputs|is fitted on only)")


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta"])
def test_a_classifier_keeps_its_output_layer_and_gives_the_logits_of_numpy(kind, tmp_path):
    folder = write_model(
        tmp_path / "m", kind, ["POSITIVE", "NEGATIVE"], only_vocabulary=kind == "distilbert"
    )
    options = {"epochs": 0, "calibrate": False, "feature_scores": False}
    model = uqjax.fit("deterministic", None, DATA, key=KEY, init=folder, **options)
    texts = [text.replace("café", "film") for text in MIXED]
    expected = [by_numpy(folder, kind, text, None)[::-1] for text in texts]
    assert model.classes == ("negative", "positive")
    np.testing.assert_allclose(uqjax.sample(model, texts, key=KEY)[0], expected, atol=2e-5)


@pytest.mark.parametrize(
    ("kind", "pooling"),
    tiny.slow_except(
        [("bert", None), ("bert", "cls"), ("roberta", "max"), ("mpnet", "mean")], ("mpnet", "mean")
    ),
)
def test_features_have_the_models_own_pooling(kind, pooling, tmp_path):
    folder = write_model(tmp_path / "m", kind, pooling=pooling)
    options = {"head_depth": 0, "epochs": 1, "calibrate": False, "feature_scores": False}
    model = uqjax.fit("deterministic", None, DATA, key=KEY, init=folder, **options)
    expected = [by_numpy(folder, kind, text, pooling or "mean") for text in MIXED]
    np.testing.assert_allclose(uqjax.features(model, MIXED), expected, atol=2e-5)


def test_a_run_stores_its_tokenizer_and_needs_no_other_file(tmp_path):
    folder = write_model(tmp_path / "m", pooling="mean")
    model = uqjax.fit(
        None,
        None,
        DATA,
        key=KEY,
        init=folder,
        workdir=tmp_path / "run",
        folds=0,
        validation_fraction=0.2,
    )
    assert model.spec.method.name == "sub_ensemble"
    assert uqjax.evaluate(model, reviews(60, seed=1))["calibrated"]["error"] < 0.15
    folder.rename(tmp_path / "gone")
    expected = uqjax.predict(model, MIXED)
    assert "unfamiliar" in expected
    for again in (uqjax.load(tmp_path / "run"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(uqjax.predict(again, MIXED)["total"], expected["total"])


@pytest.mark.parametrize("method", tiny.slow_except(sorted(set(all_methods()) - {"sbn"}), "mcsd"))
def test_every_method_predicts_whatever_the_batch_and_exports(method, tmp_path):
    folder = write_model(tmp_path / "m", "mpnet" if method == "mcsd" else "bert", pooling="mean")
    options = {"epochs": 2, "validation_fraction": 0.2, "folds": 0}
    options |= (
        {"num_members": 2} if method.endswith("_ensemble") and method != "batch_ensemble" else {}
    )
    options |= (
        {"drop_rate": 0.3, "sampling_rate": 0.3, "num_samples": 4}
        if method.startswith("mc")
        else {}
    )
    options |= {"epochs": 10} if method == "swag" else {}
    model = uqjax.fit(method, None, DATA, key=KEY, init=folder, **options)
    found = uqjax.predict(model, MIXED)
    probs = np.stack([found["p_negative"], found["p_positive"]], axis=1)
    np.testing.assert_allclose(model.apply(MIXED).probs, probs, atol=1e-5)  # All padded alike.
    np.testing.assert_allclose(model.apply(MIXED[:1]).probs, probs[:1], atol=1e-5)
    assert uqjax.evaluate(model, reviews(40, seed=1))["calibrated"]["error"] < 0.3

    inputs = uqjax.export(model, path := tmp_path / "m.onnx")["metadata"]["inputs"]
    assert json.loads(inputs["tokenizer"])["padding"]["strategy"] == {"Fixed": 24}
    ids = model.scaling.tokenizer(MIXED, 24, inputs["pad_id"])
    np.testing.assert_allclose(exported.run(path, ids)["probabilities"], probs, atol=1e-4)


def test_the_tree_gives_the_samples_of_the_plain_sampler(tmp_path):
    folder = write_model(tmp_path / "m", classes=["negative", "positive"])
    options = {"epochs": 0, "calibrate": False, "feature_scores": False, "drop_rate": 0.5}
    model = uqjax.fit("mcsd", None, DATA, key=KEY, init=folder, **options)
    ids = model.scaling.tokenizer(MIXED, 40, 0)
    tree = uqjax.sample(model, MIXED, key=KEY, num_samples=8, sampler="tree")
    plain = jax.jit(lambda x: uqjax.sample(model, x, key=KEY, num_samples=8, sampler="vmap"))(ids)
    assert tree.std(axis=0).min() > 1e-3
    np.testing.assert_allclose(tree, plain, atol=1e-5)


@pytest.mark.slow
def test_fine_tuning_resumes_bit_for_bit(tmp_path, monkeypatch):
    folder = write_model(tmp_path / "m")
    options = {"init": folder, "epochs": 2, "calibrate": False, "linear_probe": False}
    data = reviews(240, longest=30)
    whole = uqjax.fit("deterministic", None, data, key=KEY, **options)
    tiny.interrupt_after(monkeypatch, rows=1)
    with pytest.raises(KeyboardInterrupt):
        uqjax.fit("deterministic", None, data, key=KEY, workdir=tmp_path / "run", **options)
    resumed = uqjax.fit("deterministic", None, data, key=KEY, workdir=tmp_path / "run", **options)
    jax.tree.map(np.testing.assert_array_equal, whole.heads, resumed.heads)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"model_type": "gpt2"}, "is a gpt2 model.*all-MiniLM"),
        ("config.json", {"hidden_act": "relu"}, "has hidden_act=relu"),
        ("config.json", {"num_hidden_layers": 3}, "has no tensor blocks.2"),
        (
            "1_Pooling/config.json",
            {"pooling_mode_lasttoken": True},
            "pools by mean_tokens.lasttoken",
        ),
        ("tokenizer.json", {"model": 3}, "tokenizer is damaged"),
        ("tokenizer.json", None, "has no tokenizer.json or vocab.txt"),
    ],
)
def test_a_model_that_would_compute_otherwise_is_refused(file, change, message, tmp_path):
    path = write_model(tmp_path / "m", pooling="mean") / file
    if change:
        path.write_text(json.dumps(json.loads(path.read_text()) | change))
    else:
        path.unlink()
    with pytest.raises(uqjax.InputError, match=message):
        uqjax.fit(None, None, DATA, key=KEY, init=tmp_path / "m")
