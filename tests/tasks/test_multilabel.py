import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import special
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

import uqjax
from tests import tiny
from tests.export import exported
from tests.text.model_files import write_model
from tests.tiny import KEY
from uqjax.data.dataset import load_dataset
from uqjax.data.label_sets import are_joined, split_labels
from uqjax.data.options import DataOptions
from uqjax.methods.registry import all_methods
from uqjax.tasks.decisions import Decision, Decisions, Goals, Source
from uqjax.tasks.multilabel import Multilabel

NAMES = np.array(["cat", "dog", "sea lion"])
X = np.random.default_rng(0).normal(size=(600, 4)).round(3)
MARKS = X[:, :3] + 0.3 * np.random.default_rng(1).normal(size=(600, 3)) > [0, 0.5, 1]
LISTS = [NAMES[row].tolist() for row in MARKS]
FRAME = pd.DataFrame(X, columns=list("abcd"))
TASK = Multilabel(tuple(NAMES))
pytestmark = pytest.mark.filterwarnings("ignore:.*is fitted on only")


def drawn(count, random, slope=1.0, bias=0.0):
    """Logits `[1, N, 3]`, and marks whose true log-odds are a line in them."""
    logits = np.float32(random.normal([0, -2, -4], 2, (count, 3)))
    return logits[None], random.random(logits.shape) < special.expit(slope * logits + bias)


def test_scores_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    logits, marks = drawn(700, random)
    logits = np.float32(logits + random.normal(size=(4, 700, 3)))
    found, probs = (
        uqjax.score({"label_logits": logits, "marks": marks}),
        special.expit(np.float64(logits)).mean(0),
    )
    bins = np.minimum((probs * 15).astype(int), 14)
    expected = {
        "error": sk.hamming_loss(marks, probs > 0.5),
        "nll": sk.log_loss(marks.ravel(), probs.ravel()),
        "brier": sk.brier_score_loss(marks.ravel(), probs.ravel()),
        "ece": np.mean(
            [abs(np.bincount(bins[:, i], (probs - marks)[:, i])).sum() for i in range(3)]
        )
        / 700,
        "exact_match": sk.accuracy_score(marks, probs > 0.5),
        "micro_f1": sk.f1_score(marks, probs > 0.5, average="micro"),
        "macro_f1": sk.f1_score(marks, probs > 0.5, average="macro"),
        "mean_average_precision": sk.average_precision_score(marks, probs),
        "mean_auroc": sk.roc_auc_score(marks, probs),
        "entropy": (special.entr(probs) + special.entr(1 - probs)).sum(1).mean(),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)


def test_each_label_gets_its_own_scaling():
    logits, marks = drawn(30_000, np.random.default_rng(0), np.array([0.5, 1, 1.4]), [1, -1, 0])
    fitted = TASK.fit_scaling(logits, marks, Goals())
    for label in range(3):
        plain = LogisticRegression(C=1e9).fit(logits[0, :, label, None], marks[:, label])
        assert 1 / fitted["temperature"][label] == pytest.approx(plain.coef_[0, 0], abs=0.03)
        assert fitted["bias"][label] == pytest.approx(plain.intercept_[0], abs=0.03)


def test_sets_hold_each_true_label_as_often_as_promised():
    random, recalls = np.random.default_rng(0), []
    test, truth = drawn(5000, random)
    for _ in range(200):
        logits, marks = drawn(400, random)
        found = TASK.fit_thresholds(
            TASK.predict_in_blocks(logits, Decisions()), marks, Goals(coverage=0.9), None
        )
        sets = TASK.predict_in_blocks(
            test, Decisions(conformal=Decision.of(found["conformal"], Source(1)))
        ).set
        recalls.append((sets & truth).sum(0) / truth.sum(0))
    assert (np.mean(recalls, axis=0) > 0.885).all()
    assert (np.mean(recalls, axis=0) < 0.95).all()


@pytest.mark.parametrize("form", [";", "|", ", ", "lists", "saved lists", "parquet", "columns"])
def test_every_form_of_a_table_gives_the_same_marks(form, tmp_path):
    cells = LISTS if form in ("lists", "saved lists", "parquet") else [form.join(x) for x in LISTS]
    data, target = FRAME.assign(tags=cells), "tags"
    if form == "columns":
        data, target = (
            FRAME.assign(**dict(zip(NAMES, MARKS.T * 1, strict=True))),
            "cat,dog,sea lion",
        )
    if form == "parquet":
        data.to_parquet(data := tmp_path / "data.parquet")
    elif form != "lists":
        data.to_csv(data := tmp_path / "data.csv", index=False)
    found = load_dataset(data, None, DataOptions(target=target, test_fraction=0))
    assert (found.form, found.layout.shape) == (("multilabel", tuple(NAMES)), (4,))
    rows = [np.abs(X - row).sum(1).argmin() for row in found.train.inputs]
    np.testing.assert_array_equal(found.train.targets, MARKS[rows])


@pytest.mark.parametrize(
    "targets",
    [
        MARKS,
        MARKS * 1.0,
        LISTS,
        list(map(set, LISTS)),
        pd.Series(LISTS),
        pd.Series((MARKS * 1).tolist()),
        [";".join(x) for x in LISTS],
    ],
)
def test_arrays_take_marks_and_lists(targets):
    np.testing.assert_array_equal(load_dataset((X, targets)).train.targets, MARKS)


def test_classes_with_a_separator_in_their_names_stay_classes():
    assert are_joined(["a", "b", "a;b", ""])
    assert not are_joined(["red|large", "red|small", "blue|large", "blue|small"])
    assert not are_joined(["Paris, France", "Lyon, France", "Monaco"])
    assert not are_joined(["cat", "dog"])
    assert not are_joined(["Portland, OR", "Portland, ME", "Salem, OR", "Salem, ME", "Remote"])
    assert split_labels(["['a, b', 'c']", "[]", "[1, 2]"]) == [("a, b", "c"), (), ("1", "2")]


@pytest.mark.parametrize("spell", [list, np.array])
def test_saved_lists_of_0_and_1_are_marks(spell, tmp_path):
    cells = [str(spell(row.tolist())) for row in MARKS * 1]
    FRAME.assign(tags=cells).to_csv(tmp_path / "data.csv", index=False)
    found = load_dataset(tmp_path / "data.csv", None, DataOptions(target="tags", test_fraction=0))
    assert found.train.targets.sum(axis=0).tolist() == MARKS.sum(axis=0).tolist()


def test_labels_that_are_missing_or_could_be_decimals_are_refused():
    data = {"train": FRAME.assign(tags=LISTS), "test": FRAME.assign(tags="")}
    with pytest.raises(uqjax.InputError, match="'tags' is missing in every row"):
        load_dataset(data, None, DataOptions(target="tags"))
    with pytest.raises(uqjax.InputError, match="two labels or a decimal"):
        load_dataset(
            FRAME.assign(tags=["0,1", "1,2", "0", "2"] * 150), None, DataOptions(target="tags")
        )


def test_images_and_texts_take_several_labels_from_their_table(tmp_path):
    marks = pd.DataFrame(MARKS[:40] * 1, columns=NAMES)
    for row in range(40):
        Image.fromarray(np.full((8, 8), row, np.uint8)).save(tmp_path / f"{row}.png")
    marks.assign(file=[f"{row}.png" for row in range(40)]).to_csv(
        tmp_path / "labels.csv", index=False
    )
    train = load_dataset(tmp_path, None, DataOptions(test_fraction=0)).train
    np.testing.assert_array_equal(train.targets, MARKS[train.inputs[np.arange(40)][:, 0, 0, 0]])

    words = np.array(["red", "blue", "good"])
    texts = pd.DataFrame(
        {
            "text": [" ".join(["a film", *words[row]]) for row in MARKS],
            "labels": map(";".join, LISTS),
        }
    )
    with pytest.warns(UserWarning, match="same inputs"):
        model = uqjax.fit(
            None,
            None,
            texts,
            key=KEY,
            init=write_model(tmp_path / "m"),
            folds=0,
            num_members=2,
            learning_rate=0.01,
        )
    found = uqjax.predict(model, ["a film red good", "a film"])["labels"]
    assert [sorted(filter(None, x.split(";"))) for x in found] == [["cat", "sea lion"], []]


@pytest.mark.parametrize("method", tiny.slow_except(sorted(all_methods()), "deep_ensemble"))
def test_every_method_learns_and_gives_one_prediction_everywhere(method, tmp_path):
    options = {"epochs": 15, "validation_fraction": 0.3, "workdir": tmp_path / "run"}
    options |= {"num_members": 2} if method in ("deep_ensemble", "sub_ensemble") else {}
    options |= {"mixup": 0.1} if method == "mc_dropout" else {}
    network = "resmlp" if method == "sbn" else None
    uqjax.fit(method, network, (X[100:], LISTS[100:]), key=KEY, **options)
    model = uqjax.calibrate(
        uqjax.load(tmp_path / "run"),
        (X[100:300] + 1e-3, MARKS[100:300]),
        coverage=0.8,
        target_risk=0.4,
    )
    found, results = uqjax.predict(model, X[:100]), uqjax.evaluate(model, (X[:100], LISTS[:100]))
    probs = np.stack([found[f"p_{name}"] for name in NAMES], axis=1)
    assert results["calibrated"]["nll"] == pytest.approx(
        sk.log_loss(MARKS[:100].ravel(), probs.ravel()), abs=1e-4
    )
    assert results["calibrated"]["mean_auroc"] > 0.93
    assert [set(filter(None, x.split(";"))) for x in found["labels"]] == [
        set(NAMES[p > 0.5]) for p in probs
    ]
    np.testing.assert_allclose(jax.jit(model.apply)(np.float32(X[:100])).probs, probs, atol=1e-4)
    uqjax.export(model, path := tmp_path / "m.onnx")
    outputs = exported.run(path, X[:100])
    np.testing.assert_allclose(outputs["probabilities"], probs, atol=1e-4)
    np.testing.assert_array_equal(outputs["set"].sum(axis=1), found["set_size"])


@pytest.mark.slow
def test_the_commands_train_score_compare_and_predict(tmp_path):
    FRAME.assign(tags=[";".join(x) for x in LISTS]).to_csv(
        data := tmp_path / "data.csv", index=False
    )
    run = tmp_path / "run"
    outcome = tiny.command(
        "train", dataset=data, target="tags", workdir=run, epochs=5, num_members=2
    )
    assert "mean average precision" in outcome.stdout, outcome.stderr
    own = tiny.command("evaluate", "--json", workdir=run, save_samples=tmp_path / "s.npz").json
    assert tiny.command("score", str(tmp_path / "s.npz"), "--json").json["nll"] == pytest.approx(
        own["nll"]
    )
    assert (
        "F1, macro" in tiny.command("evaluate", "--all_figures", workdir=run, coverage=0.8).stdout
    )
    assert (
        tiny.command(
            "compare", str(run), str(tmp_path / "s.npz"), output=tmp_path / "c.html"
        ).status
        == 0
    )
    for _ in range(2):  # It knows its own file.
        assert (
            tiny.command("predict", workdir=run, inputs=data, output=tmp_path / "p.csv").status == 0
        )
