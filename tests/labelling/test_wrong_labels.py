import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import uqjax
from tests import tiny
from tests.text.model_files import reviews, write_model
from tests.tiny import KEY
from uqjax.labelling import judging

pytestmark = pytest.mark.filterwarnings("ignore:.*(same inputs|fitted on only|not calibrated)")
QUICK = {"key": KEY, "epochs": 30, "progress": False, "calibrate": False, "folds": 0}
FLIPPED = [3, 50, 77, 120]


@pytest.fixture(scope="module")
def data():
    blobs = tiny.blobs()
    inputs, labels = blobs["x_train"] + 4 * np.eye(4)[blobs["y_train"]], blobs["y_train"].copy()
    labels[FLIPPED] = (labels[FLIPPED] + 1) % 3
    return inputs, labels


@pytest.fixture(scope="module")
def model(data):
    return uqjax.fit("deterministic", "mlp", data, **QUICK)


def test_flipped_labels_come_first_with_their_true_class(model, data):
    found = uqjax.label_issues(model, progress=False)
    assert list(found) == ["name", "label", "suggestion", "score"]
    rows = found["name"].astype(int)
    assert sorted(rows) == list(range(160))
    assert sorted(rows[:4]) == FLIPPED
    assert found["label"].astype(int).tolist() == data[1][rows].tolist()
    assert found["suggestion"][:4].astype(int).tolist() == ((data[1][rows[:4]] - 1) % 3).tolist()
    assert 4 <= round(found["score"].sum()) <= 5
    np.testing.assert_equal(uqjax.label_issues(model, data, progress=False), found)


def test_no_row_is_judged_by_a_model_that_learned_it(model, data, monkeypatch):
    real_folds, real_log_probs, learned, judged = judging.train_folds, judging._log_probs, [], []

    def folds(job, count):
        for members, train, held in real_folds(job, count):
            learned.append({row.tobytes() for row in train.inputs})
            yield members, train, held

    def log_probs(judge, inputs):
        judged.append({row.tobytes() for row in inputs})
        return real_log_probs(judge, inputs)

    monkeypatch.setattr(judging, "train_folds", folds)
    monkeypatch.setattr(judging, "_log_probs", log_probs)
    uqjax.label_issues(model, progress=False)
    assert len(judged) == 5
    assert len(set.union(*judged)) == sum(map(len, judged)) == 160
    assert all(theirs and not own & theirs for own, theirs in zip(judged, learned, strict=True))


def test_new_rows_need_no_training(model, data, monkeypatch):
    monkeypatch.setattr(judging, "train_folds", None)
    found = uqjax.label_issues(model, (data[0] + 0.01, data[1]), progress=False)
    assert sorted(found["name"][:4].astype(int)) == FLIPPED


def test_a_few_learned_rows_among_new_ones_get_a_whole_judge(model, data):
    inputs = np.r_[data[0][:4], data[0][4:] + 0.01]
    found = uqjax.label_issues(model, (inputs, data[1]), progress=False)
    assert sorted(found["name"][:4].astype(int)) == FLIPPED


def test_rows_are_numbered_in_their_whole_split(model, data):
    found = uqjax.label_issues(model, split="train[100:]", progress=False)
    assert sorted(found["name"].astype(int)) == list(range(100, 160))
    assert found["name"][0] == "120"


def test_equal_rows_take_their_twins_in_turn():
    hashes, labels = np.uint64([64, 64, 64, 128, 256]), np.array([0, 0, 1, 1, 0])
    twins = judging._twins(hashes, labels, np.uint64([128, 64, 64, 64]), np.array([0, 1, 0, 0]))
    assert (sorted(twins[:2]), twins[2:].tolist()) == ([2, 3], [1, 0, -1])
    sets = judging.together(np.array([7, 7, 8, 9]), np.array([1, 2, 2, 3]))
    assert sets[0] == sets[1] == sets[2] != sets[3]


@pytest.mark.slow
def test_a_corrected_table_keeps_its_groups_together(tmp_path):
    random = np.random.default_rng(0)
    sites = np.arange(240) // 8
    inputs = random.normal(size=(30, 6))[sites] + random.normal(0, 0.01, (240, 6))
    frame = pd.DataFrame(inputs, columns=[*"abcdef"]).assign(patient_id=sites, kind=sites % 2)
    frame = frame.assign(site=[f"s{site}" for site in sites])
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    options = QUICK | {"target": "kind", "group": "site", "epochs": 100}
    model = uqjax.fit("deterministic", "mlp", path, **options)
    frame.loc[0, "kind"] = 1
    for corrected in (tmp_path / "copy.csv", path):
        frame.to_csv(corrected, index=False)
        found = uqjax.label_issues(model, corrected)
        assert (found["suggestion"] == found["label"]).mean() < 0.75
        assert "1 (row 9)" in found["name"]
    assert len(uqjax.label_issues(model, split="test")["name"]) == 48


def test_a_loaded_run_takes_its_arrays_again(model, data, tmp_path):
    uqjax.save(model, tmp_path / "run")
    loaded = uqjax.load(tmp_path / "run")
    with pytest.raises(uqjax.InputError, match="Give the data again"):
        uqjax.label_issues(loaded)
    assert sorted(uqjax.label_issues(loaded, data)["name"][:4].astype(int)) == FLIPPED


def test_rows_that_no_fold_could_unlearn_are_refused(model, data):
    own = uqjax.fit("deterministic", nn.Dense(3), data, **QUICK | {"epochs": 1})
    with pytest.raises(
        uqjax.InputError, match=r"learned 1\d\d of these.*your own code\. Give other"
    ):
        uqjax.label_issues(own)
    again = uqjax.fit("deterministic", None, data, init=model, **QUICK | {"epochs": 0})
    with pytest.raises(uqjax.InputError, match="init has seen these"):
        uqjax.label_issues(again)


@pytest.mark.parametrize("split", [None, "train"])
def test_weights_from_outside_may_have_learned_the_training_split(data, split):
    weights = nn.Dense(3).init(KEY, data[0])
    model = uqjax.fit("deterministic", nn.Dense(3), data, init=weights, **QUICK | {"epochs": 0})
    with pytest.raises(uqjax.InputError, match="learned 160 of these 160"):
        uqjax.label_issues(model, split=split)
    with pytest.warns(UserWarning, match="learned 2 of these 160.*They are left out"):
        found = uqjax.label_issues(model, (np.r_[data[0][:2], data[0][2:] + 1], data[1]))
    assert sorted(found["name"].astype(int)) == list(range(2, 160))


def test_values_are_refused():
    model = uqjax.fit("deterministic", "mlp", tiny.lines(), **QUICK | {"epochs": 1})
    with pytest.raises(uqjax.InputError, match="one class for each row, unlike regression"):
        uqjax.label_issues(model)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Leaving out")
def test_a_tables_rows_keep_their_numbers_in_the_file(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(data[0], columns=[*"abcd"]).assign(
        kind=np.array(["=x", "y", "z"])[data[1]]
    )
    frame.loc[1, "kind"] = None
    frame.loc[2] = None
    (tmp_path / "data").mkdir()
    frame.to_csv("data/train.csv", index=False)
    frame[100:].to_csv("data/test.csv", index=False)
    flags = {"method": "deterministic", "model": "mlp", "epochs": 30, "workdir": "run"}
    assert tiny.command("train", dataset="data", target="kind", **flags).status == 0
    before = tiny.contents(tmp_path / "run")
    outcome = tiny.command("label_issues", workdir="run")
    assert "of 158 labels look wrong" in outcome.stdout
    found = pd.read_csv("label_issues.csv")
    assert sorted(found.name[:4]) == FLIPPED
    assert set(found.label) == {"'=x", "y", "z"}
    assert tiny.contents(tmp_path / "run") == before
    found.assign(checked="yes").to_csv("label_issues.csv", index=False)
    assert "no output of this command" in tiny.command("label_issues", workdir="run").message

    assert tiny.command("predict", workdir="run", inputs="data", output="p.csv").status == 0
    predicted = pd.read_csv("p.csv").set_index("name")["class"].str.lstrip("'").sort_index()
    assert (predicted.to_numpy() == frame.kind[100:].to_numpy()).mean() > 0.9


@pytest.mark.slow
def test_copies_of_an_image_do_not_vouch_for_each_other(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = tiny.images()
    for row, (image, label) in enumerate(zip(images["x_train"], images["y_train"], strict=True)):
        (folder := tmp_path / "photos" / str((label + (row == 5)) % 3)).mkdir(
            parents=True, exist_ok=True
        )
        for copy in range(1 + 3 * (row == 5)):
            Image.fromarray(image[..., 0]).save(folder / f"{row}_{copy}.png")
    flags = {"method": "deterministic", "model": "mlp", "epochs": 60, "test_fraction": 0}
    assert tiny.command("train", dataset="photos", workdir="run", **flags).status == 0
    Image.new("L", (2, 2)).save("label_issues.png")
    assert "label_issues.png exists" in tiny.command("label_issues", workdir="run").message
    for _ in range(2):  # The second replaces the first one's files.
        counts = tiny.command("label_issues", "--json", workdir="run", output="out.csv").json
    assert counts["num_examples"] == 74
    assert Image.open(counts["sheet"]).width > 500
    names = pd.read_csv("out.csv").name[:4]
    assert sorted(name.split("/")[1] for name in names) == [f"5_{copy}.png" for copy in range(4)]


@pytest.mark.slow
def test_texts(tmp_path):
    texts, labels = map(np.array, reviews(200))
    init = write_model(tmp_path, pooling="mean")
    model = uqjax.fit(None, None, (texts, labels), init=init, num_members=2, **QUICK)
    found = uqjax.label_issues(model)
    assert sorted(found["name"].astype(int)) == list(range(200))
    assert found["label"].tolist() == labels[found["name"].astype(int)].tolist()
    with pytest.raises(uqjax.InputError, match="labelled already"):
        uqjax.select(model, texts, 3)
