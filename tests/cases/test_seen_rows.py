"""No figure flatters silently: rows are known by their content."""

import functools
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import uqjax
from tests import tiny
from tests.tiny import KEY, ROOT, command
from uqjax.core.rows import row_hashes
from uqjax.data.dataset import load_dataset
from uqjax.inputs.layout import Layout
from uqjax.inputs.lazy import EncodedImages, LazyImages
from uqjax.training.run_data import dataset_of

X, Y = tiny.blobs()["x_train"], tiny.blobs()["y_train"]
train = functools.partial(command, "train", "--json", method="det", epochs=1)


def shared(rows, others):
    return sum(row in set(map(tuple, others)) for row in map(tuple, rows))


def data_of(workdir):
    return dataset_of(uqjax.load(workdir).spec)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    data = tiny.saved(folder / "a.npz", {"x": X, "y": Y})
    outcome = train(model="mlp", dataset=data, calibrate=False, workdir=folder / "run")
    assert set(outcome.json["overlap"].values()) == {0}
    assert "warning" not in outcome.stderr
    return folder / "run"


def test_validation_rows_that_any_earlier_run_trained_on_are_counted(first, tmp_path):
    train(init=first, epochs=0, workdir=tmp_path / "second")
    train(init=tmp_path / "second", validation_fraction=0.5, workdir=tmp_path / "third")
    count = shared(data_of(tmp_path / "third").validation.inputs, data_of(first).train.inputs)
    shutil.rmtree(tmp_path / "second")
    outcome = command("evaluate", "--json", coverage=0.9, workdir=tmp_path / "third")
    assert outcome.json["overlap"]["validation_in_training"] == count > 50
    assert f"{count} of the 64 validation rows" in outcome.stderr


def test_sorted_and_renamed_rows_are_known_again(first, tmp_path):
    order = np.argsort(X[:, 0])
    data = tiny.saved(tmp_path / "sorted.npz", {"x": X[order], "y": Y[order]})
    outcome = train(init=first, dataset=data, workdir=tmp_path / "run")
    count = shared(data_of(tmp_path / "run").test.inputs, data_of(first).train.inputs)
    assert outcome.json["overlap"]["test_in_training"] == count > 10
    assert f"{count} of the 32 test rows" in outcome.stderr


def test_the_rows_of_a_run_of_the_release_are_worked_out(tmp_path):
    old = ROOT / "tests/runs/stored/v1/deterministic"
    outcome = train(init=old, validation_fraction=0.5, workdir=tmp_path)
    count = shared(data_of(tmp_path).validation.inputs, data_of(old).train.inputs)
    assert outcome.json["overlap"]["validation_in_training"] == count > 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("splits", "field", "count"),
    [
        ({"validation_split": "test"}, "test_in_validation", 40),
        ({"train_split": "[:100]", "validation_split": "train[93:]"}, "validation_in_training", 7),
        ({"test_split": "test+train[:5]", "validation_fraction": 0}, "test_in_training", 5),
    ],
)
def test_overlapping_splits(splits, field, count, tmp_path):
    outcome = train(
        model="mlp",
        dataset=tiny.saved(tmp_path / "a.npz", tiny.blobs()),
        **splits,
        workdir=tmp_path / "run",
    )
    assert outcome.json["overlap"][field] == count
    assert f"warning: {count} of the" in outcome.stderr


@pytest.mark.parametrize("stream", [False, True])
def test_an_image_in_two_splits_under_two_names(stream, tmp_path):
    images = tiny.images()["x_train"][..., 0]
    for split, rows in {"train": range(40), "test": range(37, 50)}.items():
        for row in rows:
            (folder := tmp_path / split / str(row % 2)).mkdir(exist_ok=True, parents=True)
            Image.fromarray(images[row]).save(folder / f"{split}{row}.png")
    ensemble = uqjax.fit(
        "det", "mlp", tmp_path, key=KEY, epochs=1, stream=stream, validation_fraction=0
    )
    with pytest.warns(UserWarning, match="3 of the 13 test images"):
        assert uqjax.evaluate(ensemble, tmp_path, key=KEY)["overlap"]["test_left_out"] == 3


def test_hashing_decodes_nothing_and_ignores_the_dtype():
    files = EncodedImages(["name"] * 1000, lambda row: b"no image %d" % (row % 700))
    assert len(set(row_hashes(LazyImages(files, Layout((8, 8, 1)))))) == 700
    pixels = load_dataset(tiny.images()).train.inputs
    np.testing.assert_array_equal(row_hashes(pixels), row_hashes(pixels.astype(np.float64)))


def test_decisions_on_12_rows_say_what_they_can_hold():
    random = np.random.default_rng(0)
    few = {"logits": random.normal(size=(12, 3)), "labels": np.arange(12) % 3}
    # The 12th of 12 scores is the threshold, and the largest of 12 uniforms is a Beta(12, 1).
    low = stats.beta.ppf(0.025, 12, 1)
    with pytest.warns(UserWarning, match=f"only 12 rows, so .* from {low:.0%} to 100%"):
        uqjax.score(few, validation=few, coverage=0.9)


def test_a_copy_counts_once_and_any_other_difference_is_a_row(first, tmp_path):
    copy = shutil.copytree(first, tmp_path / "copy")
    flags = {"model": "mlp", "dataset": first.parent / "a.npz", "seed": 1, "calibrate": False}
    train(**flags, workdir=tmp_path / "seed")
    train(**flags, heads_together=True, workdir=tmp_path / "together")
    train(**flags, input_mean=1, workdir=tmp_path / "mean")
    outcome = command("compare", str(first), *map(str, sorted(tmp_path.iterdir())), "--json")
    assert f"{copy} is a copy of {first}" in outcome.stderr
    rows = [(row["seeds"], row["name"]) for row in outcome.json["rows"]]
    assert [seeds for seeds, _ in rows] == [2, 1, 1]
    assert "input_mean=" in rows[1][1]
    assert rows[2][1] == "deterministic heads_together=True"
