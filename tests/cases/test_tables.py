"""Tables as people bring them."""

import csv
import functools

import chex
import numpy as np
import pandas as pd
import pytest

import uqjax
from tests import tiny
from tests.release.test_stored_runs import STORED
from tests.tiny import KEY, command
from uqjax import InputError
from uqjax.data.dataset import load_dataset
from uqjax.data.options import DataOptions

fit = functools.partial(uqjax.fit, "det", "mlp", key=KEY, epochs=1, progress=False)
RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"a": RANDOM.normal(size=100), "b": RANDOM.choice(["u", "v"], 100)})
FRAME["y"] = FRAME["a"] + RANDOM.normal(size=100)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(text, name="data.csv", saved_as="utf-8"):
    with open(name, "w", encoding=saved_as, newline="") as file:  # noqa: PTH123
        file.write(text)
    return name


def load(text, task=None, saved_as="utf-8", name="data.csv", **reading):
    reading = {"target": "y", "train_split": "all", "test_fraction": 0} | reading
    return load_dataset(write(text, name, saved_as), task, DataOptions(**reading))


def rows_of(name):
    with open(name, encoding="utf-8") as file:  # noqa: PTH123
        return list(csv.DictReader(file))


UCI = "0.5,1,7\n0.25,2,9\n0.75,4,8\n"


@pytest.mark.parametrize(
    ("text", "target"),
    [
        (UCI, "7"),
        (UCI, "2"),
        (UCI, "9"),
        (UCI, "y"),
        ("1.5,2.5,setosa\n2.5,1.5,setosa\n", "setosa"),
    ],
)
def test_a_first_row_of_data_is_not_taken_for_names(text, target):
    with pytest.raises(InputError, match=r"looks like data.*--header=false"):
        load(text, "regression", target=target)


@pytest.mark.parametrize(
    "text", [UCI, UCI.replace(",", "   "), UCI.replace(",", ";").replace(".", ",")]
)
def test_columns_by_number(text):
    data = load(text, "regression", name="uci.data", header=False, target="2")
    assert np.hstack(data.train).tolist() == [[0.5, 1, 7], [0.25, 2, 9], [0.75, 4, 8]]


def test_new_rows_without_a_header_may_lack_the_target():
    FRAME[["y", "a", "b"]].to_csv("data.txt", header=False, index=False)
    FRAME[["a", "b"]].to_csv("new.txt", header=False, index=False)
    ensemble = fit("data.txt", header=False, target="0")
    chex.assert_trees_all_equal(
        *(uqjax.predict(ensemble, f, key=KEY)["mean"] for f in ("data.txt", "new.txt"))
    )


def test_missing_numbers_get_the_training_mean_and_a_feature():
    frame = FRAME.astype(object)
    frame.loc[:9, "a"], frame.loc[10:14, "a"], frame.loc[20:22, "y"] = "NA", "", ""
    frame.to_csv("data.csv", index=False)
    outcome = command(
        "train", method="det", model="mlp", epochs=1, dataset="data.csv", target="y", workdir="run"
    )
    for expected in (
        "15 such cells",
        "Leaving out 3 rows",
        "a (some missing)",
        "b (2)",
        "target    y",
    ):
        assert expected in outcome.stderr
    ensemble = uqjax.load("run")
    trained = load_dataset("data.csv", None, DataOptions(target="y")).hold_out(0.1).train.inputs
    filled = np.float32([[np.nanmean(trained[:, 0]), 1, 0]])
    with pytest.warns(UserWarning, match="1 such cells"):
        predicted = uqjax.predict(ensemble, write("a,b\n?,u\n", "new.csv"), key=KEY)["mean"]
    assert predicted == pytest.approx(np.ravel(uqjax.sample(ensemble, filled, key=KEY).mean), 1e-5)


@pytest.mark.parametrize("quotes", [{41: 0}, {41: 1}, {41: 2}, {41: 1, 60: 1}])
def test_an_unclosed_quote_names_its_row(quotes):
    rows = [line.split(",") for line in FRAME.to_csv(index=False).splitlines()]
    for row, column in quotes.items():
        rows[row - 1][column] = '"' + rows[row - 1][column]
    with pytest.raises(InputError, match=r"Row 41 .* quote"):
        load("\n".join(map(",".join, rows)))


@pytest.mark.parametrize(
    ("text", "decimal", "first"),
    [
        ("x;y\n1.200;3,5\n2.400;1,5\n", "comma", 1200),
        ('x,y\n"3,744",0.5\n950,1.5\n', "point", 3744),
    ],
)
def test_a_doubtful_mark_is_settled_by_a_flag(text, decimal, first):
    with pytest.raises(InputError, match=r"row 2 .*--decimal=point or --decimal=comma"):
        load(text)
    assert load(text, decimal=decimal).train.inputs[0, 0] == first


@pytest.mark.parametrize("text", ["x;y\n1.200,5;3,5\n7;1,5\n", 'x,y\n"1,200.5",3.5\n7,1.5\n'])
def test_both_marks_in_a_number_leave_no_doubt(text):
    assert np.hstack(load(text).train).tolist() == [[1200.5, 3.5], [7, 1.5]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "names", [("1_11", "11_1"), ("01", "001", "1"), ("2E1", "20"), ("AA", "aa"), ("EU", "NA")]
)
def test_a_class_is_its_text(names):
    data = load("x,y\n" + "".join(f"0.5,{name}\n" for name in names), "classification")
    assert tuple(data.classes[label] for label in data.train.targets) == names


@pytest.mark.slow
def test_a_run_of_the_release_still_merges_classes():
    text = (STORED / "v1/table/data.csv").read_text().replace("big", "BIG", 3)
    results = command("evaluate", "--json", workdir=STORED / "v1/table", dataset=write(text)).json
    assert results["num_examples"] == 20


def test_numbers_with_an_open_end_are_categories():
    data = load("n,y\n" + "".join(f"{n},0.5\n" for n in ["0", "2", "1", "3+"] * 3))
    assert data.layout.features == (("n", ("0", "1", "2", "3+")),)


def test_the_summary_gives_each_column_its_role():
    FRAME.assign(
        patient_no=np.arange(100) ** 2,
        day=20240101 + np.arange(100) % 28,
        note=[*map(hex, range(100))],
    ).to_csv("data.csv", index=False)
    stderr = command(
        "train", method="det", model="mlp", epochs=1, dataset="data.csv", target="y"
    ).stderr
    assert "numbers   a\ncategory  b (2)\ndates     day\nunused    patient_no, note\n" in stderr
    assert "to test on the latest rows, give --time day" in stderr


@pytest.mark.parametrize("word", ["Mean", "Average"])
def test_a_last_row_of_means(word):
    with pytest.raises(InputError, match="holds totals"):
        load(f"id,x,y\n1,0.5,1.5\n2,1.5,2.5\n{word},1,2\n")


@pytest.mark.parametrize(
    ("encoding", "names"), [("shift_jis", ("犬", "猫")), ("cp1251", ("кот", "пёс"))]
)
def test_other_encodings_are_read_when_named(encoding, names):
    text = "x,y\n" + "".join(f"0.5,{name}\n" for name in names)
    assert set(load(text, saved_as=encoding, encoding=encoding).classes) == set(names)
    for wrong in ("utf-8", None):
        with pytest.raises(InputError, match="--encoding"):
            load(text, saved_as=encoding, encoding=wrong)


@pytest.mark.parametrize("name", ["café", "Größe", "España", "£5"])
def test_one_western_word_among_numbers_is_read_right(name):
    text = "x,y\n" + "".join(
        f"{x},{y}\n" for x, y in zip(FRAME["a"], [name, "b"] * 50, strict=True)
    )
    assert set(load(text, saved_as="cp1252").classes) == {name, "b"}


def test_ignore_with_init_is_refused():
    with pytest.raises(InputError, match="'b' is an input of the model"):
        fit(FRAME, init=fit(FRAME, target="y"), ignore=["b"])


def test_parquet_a_dataframe_and_csv_give_one_model():
    FRAME.to_parquet("data.parquet")
    FRAME.to_csv("data.txt", sep="\t")
    ensembles = [fit(data, target="y") for data in (FRAME, "data.parquet", "data.txt")]
    chex.assert_trees_all_equal(*(ensemble.heads for ensemble in ensembles))
    each = [
        uqjax.predict(ensembles[0], data, key=KEY)["mean"]
        for data in (FRAME[["b", "a"]], "data.txt")
    ]
    np.testing.assert_array_equal(*each)
    assert uqjax.evaluate(ensembles[0], FRAME, key=KEY, test_split="test")["num_examples"] == 20


def test_a_feature_that_barely_varies_does_not_stop_predictions():
    ensemble = fit(FRAME.assign(c=1e-25 * np.arange(100) % 7e-25), target="y")
    new = pd.DataFrame({"a": [1e6, 1e6 + 0.125], "b": "u", "c": [0.0, 1.0]})
    assert np.isfinite(uqjax.predict(ensemble, new, key=KEY)["std"]).all()


def test_names_and_labels_are_written_as_they_are():
    frame = FRAME.assign(y=np.where(FRAME["y"] > 0, 1, -1))
    uqjax.save(fit(frame, target="y", epochs=30), "run")
    frame.assign(name=[f"Ann\u00a0{i}" for i in range(100)]).to_csv("named.csv", index=False)
    frame.assign(y=[f"text {i}" for i in range(100)]).to_csv("plain.csv", index=False)
    for name, first in {"named.csv": "Ann\u00a00", "plain.csv": "0"}.items():
        command("predict", workdir="run", inputs=name, output="out.csv")
        rows = rows_of("out.csv")
        assert (rows[0]["name"], {row["class"] for row in rows}) == (first, {"-1", "1"})


SCORES = "{},0.5,-1.5,0.25\n{},2.5,0.5,7.5\n"


@pytest.mark.parametrize("header", ["logit_0,logit_1,loss", "0,1,loss"])
def test_a_stray_column_among_logits_is_left_out_by_the_pattern(header):
    outcome = command(
        "score", write(f"label,{header}\n" + SCORES.format(0, 1)), "--from_logits", "--json"
    )
    assert outcome.json["nll"] == pytest.approx((np.log1p(np.exp(-2)) + np.log1p(np.exp(2))) / 2)
    assert (
        f"The classes are the columns {header.removesuffix(',loss').replace(',', ', ')}."
        in outcome.stderr
    )


@pytest.mark.parametrize("labels", [("cat", "dog"), (0, 1)])
def test_a_stray_column_without_a_pattern_gets_a_message(labels):
    path = write("label,cat,dog,age\n" + SCORES.format(*labels))
    assert "--columns" in command("score", "--from_logits", path).message
    assert uqjax.score(path, from_logits=True, columns=["cat", "dog"])["error"] == 0.5


def test_labels_and_confidences_alone():
    path = write("true_label,pred_label,confidence\na,a,0.95\nb,a,0.95\nc,c,0.3\nb,b,0.5\n")
    results = uqjax.score(path)
    assert results["error"] == 0.25
    assert results["ece"] == pytest.approx((2 * 0.45 + 0.7 + 0.5) / 4)
    assert [n for n in results["reliability"]["num_examples"] if n] == [1, 1, 2]
    curve = results["risk_coverage"]
    assert (curve["coverage"][12], curve["risk"][12]) == (0.5, 0.5)
    assert "need every class's probability" in command("score", path).stdout
    assert "need every class's probability" in command("compare", path).message


def test_a_temperature_is_fitted_around_exact_zeros():
    rest = {"probs": [[0.9, 0.1]] * 5, "labels": [0, 0, 0, 0, 1]}
    every = {"probs": [*rest["probs"], [1.0, 0.0]], "labels": [*rest["labels"], 1]}
    with pytest.warns(UserWarning, match="1 validation labels .* other 5 rows"):
        scaling = uqjax.score(rest, validation=every, calibrate=True)["decisions"]["scaling"]
    best = tiny.best_temperature(np.log(rest["probs"]), rest["labels"])
    assert scaling["fitted"]["temperature"] == pytest.approx(best, 1e-4)


@pytest.mark.parametrize(("cell", "column"), [("4O", "n"), ("unknown", "y"), (".", "y")])
def test_one_stray_cell_does_not_turn_whole_numbers_into_categories(cell, column):
    frame = pd.DataFrame({"n": np.arange(60) % 7, "y": np.arange(60) % 2}, dtype=object)
    frame.loc[8, column] = cell
    with pytest.raises(InputError, match=f"row 10 .*{cell!r}"):
        load(frame.to_csv(index=False))


def test_quoted_text_stays_as_it_is():
    texts = ["1 Main St\nSpringfield, IL", 'said, "hi"']
    data = load(pd.DataFrame({"x": 0.5, "y": texts}).to_csv(index=False))
    assert [data.classes[label] for label in data.train.targets] == texts


def test_a_target_may_be_named_like_one_of_its_classes():
    assert load("x,y\n0.5,y\n1.5,n\n").classes == ("n", "y")


@pytest.mark.parametrize(
    "text", ['18.0   8  ?\t"a b"\n15.5   4  1.5\t"a b"\n', "|title\n18, 8, ?, u\n15.5, 4, 1.5, u\n"]
)
def test_layouts_of_the_uci_archive(text):
    data = load(text, header=False, target=0)
    assert data.train.targets.ravel().tolist() == [18, 15.5]
    np.testing.assert_array_equal(data.train.inputs, [[8, np.nan, 1], [4, 1.5, 0]])


def test_labels_as_numpy_writes_them():
    np.savetxt("saved.csv", [[0.5, 0], [1.5, 1]], delimiter=",", header="x,y")
    assert load_dataset("saved.csv", None, DataOptions(target="y", test_fraction=0)).classes == (
        "0",
        "1",
    )


@pytest.mark.parametrize(
    "text",
    [
        "label,01,02,03\n1,0.5,0.25,0.25\n2,0.5,0.25,0.25\n",
        "label,-1,1\n+1,0.25,0.75\n-1,0.25,0.75\n",
        "true_label,pred_label,confidence,loss,time\nAA,AA,0.5,0.1,1.5\naa,AA,0.5,0.3,2.5\n",
    ],
)
def test_labels_find_their_columns(text):
    assert uqjax.score(write(text))["error"] == 0.5


def test_two_columns_that_could_be_the_truth():
    with pytest.raises(InputError, match="both label and true_label"):
        uqjax.score(write("true_label,label,p0,p1\n0,1,0.25,0.75\n"))
