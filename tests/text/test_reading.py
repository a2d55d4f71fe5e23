import csv

import numpy as np
import pandas as pd
import pytest

import uqjax
from tests import tiny
from tests.text.model_files import VOCABULARY, reviews, write_model
from tests.tiny import KEY
from uqjax.data.dataset import load_dataset
from uqjax.data.examples import load_unlabelled
from uqjax.data.options import DataOptions
from uqjax.models.weights import open_weights
from uqjax.runs.fit import prepare

TEXTS, LABELS = reviews(120)
FRAME = pd.DataFrame({"id": range(100, 220), "review": TEXTS, "mood": LABELS})
pytestmark = pytest.mark.filterwarnings("ignore:.*(same inputs|is fitted on only)")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"), pooling="mean")


def load(data, folder, **reading):
    return load_dataset(
        data, None, DataOptions(**reading), open_weights(folder).scaling, is_new_job=True
    )


def pairs(split, classes):
    texts = (" ".join(VOCABULARY[i] for i in ids if i > 3) for ids in split.inputs)
    return sorted(zip(texts, (classes[label] for label in split.targets), strict=True))


@pytest.mark.parametrize(
    "form", ["list", "array", "series", "frame", "frames", "pair", "csv", "parquet", "folder"]
)
def test_every_form_gives_the_same_rows(form, folder, tmp_path):
    FRAME.to_csv(tmp_path / "train.csv", index=False)
    FRAME.to_csv(tmp_path / "dev.tsv", index=False, sep="\t")
    (tmp_path / "other").mkdir()
    FRAME.to_parquet(tmp_path / "other" / "all.parquet")
    data = {
        "list": (TEXTS, LABELS),
        "array": (np.array(TEXTS), np.array(LABELS)),
        "series": (FRAME.review, FRAME.mood),
        "frame": FRAME,
        "frames": {"train": FRAME, "test": FRAME[:5]},
        "pair": (FRAME[["id", "review"]], FRAME.mood),
        "csv": tmp_path / "train.csv",
        "parquet": tmp_path / "other" / "all.parquet",
        "folder": tmp_path,
    }[form]
    found = load(data, folder, test_fraction=0)
    assert pairs(found.train, found.classes) == sorted(zip(TEXTS, LABELS, strict=True))


def test_sentences_and_joined_labels_are_no_delimiters(folder, tmp_path):
    texts = ["good film", "bad, poor; red film", "a film", "the film"]
    pd.DataFrame({"note": texts}).to_csv(tmp_path / "new.csv", index=False)
    scaling = open_weights(folder).scaling
    found = load_unlabelled(tmp_path / "new.csv", scaling, DataOptions(), None, "all").inputs
    np.testing.assert_array_equal(found, scaling.tokenizer(texts, 24, 0))
    FRAME.assign(mood=["a;b", "b;c;a", "a;c", "b"] * 30).to_csv(tmp_path / "t.csv", index=False)
    assert load(tmp_path / "t.csv", folder).form == ("multilabel", ("a", "b", "c"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('text\tlabel\n"good\ta\nbad\tb\nfine"\ta\nred\tb\n', "makes one cell of several rows"),
        ("good film\ta\nbad film\tb\nfine film\ta\n", "looks like data"),
        ("text\tmood\tnew\tlate\n" + "a film\tx\t1\t1\n" * 9, "Say which column"),
    ],
)
def test_a_table_that_would_lose_rows_or_labels_is_refused(content, message, folder, tmp_path):
    (tmp_path / "t.tsv").write_text(content)
    with pytest.raises(uqjax.InputError, match=message):
        load(tmp_path / "t.tsv", folder)


def test_a_table_with_the_plain_name_of_a_split_is_that_split(folder, tmp_path):
    FRAME.to_csv(tmp_path / "train.csv", index=False)
    FRAME[:9].to_csv(tmp_path / "oos_train.csv", index=False)
    with pytest.warns(UserWarning, match="Passing over oos_train.csv"):
        assert len(load(tmp_path, folder, test_fraction=0).train.targets) == 120


@pytest.mark.parametrize(
    ("data", "reading", "message"),
    [
        (FRAME.assign(title=TEXTS[::-1]), {}, "several columns of text: 'review', 'title'.*--text"),
        (FRAME, {"text": "body"}, "no column named 'body'"),
        (FRAME, {"text": "review", "target": "review"}, "cannot be the target too"),
        (FRAME.assign(review=[*TEXTS[:-1], " "]), {}, "In row 119 .* 'review' is empty"),
        ((["good", ""], ["a", "b"]), {}, "Text 1 of .* is empty"),
        ((["good", None], ["a", "b"]), {}, "Text 1 of .* is None"),
        (tiny.images(), {}, "holds images, but the model takes text"),
    ],
)
def test_unclear_or_empty_text_is_refused(data, reading, message, folder):
    with pytest.raises(uqjax.InputError, match=message):
        load(data, folder, **reading)


@pytest.mark.parametrize("options", [{"target": "mood"}, {"text": "review"}])
def test_text_without_weights_says_which_to_name(options):
    with pytest.raises(uqjax.InputError, match="--init=sentence-transformers"):
        uqjax.fit(
            None,
            None,
            FRAME.assign(review=[f"{x} {i}" for i, x in enumerate(TEXTS)]),
            key=KEY,
            **options,
        )


def test_the_commands_train_count_the_cut_texts_and_predict(folder, tmp_path):
    texts, labels = reviews(400)
    frame = pd.DataFrame(
        {"title": texts[::-1], "body": ["good " * 50, *texts[1:]], "label": labels}
    )
    frame.to_csv(data := tmp_path / "data.csv", index=False)
    run = tmp_path / "run"
    outcome = tiny.command(
        "train", dataset=data, init=folder, text="body", workdir=run, folds=0, num_members=2
    )
    assert outcome.status == 0, outcome.stderr
    assert "1 of the 400 texts cut at 24 tokens" in outcome.stderr

    (tmp_path / "lines.txt").write_bytes(b"good, fine film\r\nbad film\r\n")
    pd.DataFrame({"note": ["good, fine film", "bad film"]}).to_csv(
        tmp_path / "new.csv", index=False
    )
    found = []
    for inputs in ("lines.txt", "new.csv"):
        outcome = tiny.command(
            "predict", workdir=run, inputs=tmp_path / inputs, output=tmp_path / "p.csv"
        )
        assert outcome.status == 0, outcome.stderr
        found.append(list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines())))
    assert found[0] == found[1]
    assert [row["class"] for row in found[0]] == ["positive", "negative"]
    child = prepare({"init": run, "dataset": data, "text": "title"})
    assert child.spec.scaling.column == "title"
    with pytest.warns(UserWarning, match="no column 'body', as in training"):
        uqjax.predict(uqjax.load(run), FRAME[:3])
    with pytest.raises(uqjax.InputError, match="Texts go in a list"):
        uqjax.predict(uqjax.load(run), "good " * 100)
