"""Images as public data sets ship them: in odd folders, beside a table, or inside Parquet."""

import io
import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

import uqjax
from tests.tiny import KEY
from uqjax import InputError
from uqjax.data.dataset import load_dataset
from uqjax.data.options import DataOptions
from uqjax.inputs.lazy import in_memory
from uqjax.runs.fit import prepare
from uqjax.training.summary import describe_job

CLASSES, ROWS = ("a", "b", "c"), np.arange(30)
LABELS = np.array(CLASSES)[ROWS % 3]


def picture(number):
    """Its brightness tells its number, and so its class."""
    return Image.new("L", (6, 6), int(number))


def write(root, pattern, numbers=ROWS):
    for number in numbers:
        path = root / pattern.format(n=number, label=CLASSES[number % 3])
        path.parent.mkdir(parents=True, exist_ok=True)
        picture(number).save(path)


def numbers_of(split):
    return in_memory(split.inputs)[:, 0, 0, 0]


def checked(source, **reading):
    """Returns the sizes of the training and test splits, once each image has its own class."""
    data = load_dataset(source, None, DataOptions(**reading))
    assert data.classes == CLASSES
    for split in (data.train, data.test):
        np.testing.assert_array_equal(numbers_of(split) % 3, split.targets)
    return len(data.train.targets), len(data.test.targets)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("bands_train", "bands_test"),
        ("train/train", "test/test"),
        ("data/data/Training Set", "data/data/Testing Set"),
        ("TrainImages/images", "valid-2020/images"),
    ],
)
def test_the_classes_are_found_below_the_splits(train, test, tmp_path):
    write(tmp_path, train + "/{label}/{n}.png")
    write(tmp_path, test + "/{label}/{n}.png", range(30, 39))
    assert checked(tmp_path) == (30, 9)
    assert f"the folders in {tmp_path.name}/{train}\n" in describe_job(
        prepare({"dataset": tmp_path})
    )


def test_no_model_tells_train_from_test_and_trains_can_be_classes(tmp_path):
    for name in ("x/cats_train", "x/cats_test", "y/freight_train", "y/toy_train", "y/bus"):
        write(tmp_path, name + "/{n}.png")
    with pytest.raises(InputError, match="no labels"):
        load_dataset(tmp_path / "x")
    assert load_dataset(tmp_path / "y").classes == ("bus", "freight_train", "toy_train")


@pytest.mark.parametrize("test", ["test/{n}.png", "test/images/{n}.png"])
def test_a_test_folder_without_labels_is_set_aside(test, tmp_path):
    write(tmp_path, "train/{label}/{n}.png")
    write(tmp_path, test, range(30, 39))
    assert checked(tmp_path) == (24, 6)


@pytest.mark.parametrize(
    "cells",
    ["{n}.png", "images/{n}.png", "C:\\data\\images\\{n}.PNG", "./images/{n}.png", "{n}"],
)
def test_a_table_names_the_files(cells, tmp_path):
    write(tmp_path, "images/{n}.png")
    frame = pd.DataFrame({"file": [cells.format(n=n) for n in ROWS], "kind": LABELS})
    frame[::-1].to_csv(tmp_path / "labels.csv", index=False)
    assert checked(tmp_path) == checked(tmp_path / "labels.csv", target="kind") == (24, 6)
    (tmp_path / "images/7.png").unlink()
    with pytest.raises(InputError, match=r"row 24 of .*labels.csv.* is not there"):
        load_dataset(tmp_path)


def test_one_hot_tables_in_split_folders(tmp_path):
    for split, numbers in (("train", ROWS), ("test", np.arange(9))):
        write(tmp_path, split + "/img{n}.png", numbers)
        frame = pd.DataFrame(np.eye(3, dtype=int)[numbers % 3], columns=CLASSES)
        frame.insert(0, "filename", [f"img{n}.png" for n in numbers])
        frame.to_csv(tmp_path / split / "_classes.csv", index=False)
    assert checked(tmp_path) == (30, 9)
    frame.assign(a=1).to_csv(tmp_path / "test/_classes.csv", index=False)
    with pytest.raises(InputError, match=r"row 3 .* 2 of the classes a, b, c are marked"):
        load_dataset(tmp_path)


def test_a_competition_with_groups_and_times(tmp_path):
    write(tmp_path, "train/{n}.png")
    write(tmp_path, "test/{n}.png", range(9))
    frame = pd.DataFrame(
        {"image": ROWS, "patient_id": ROWS // 3, "year": 2000 + ROWS, "dx": LABELS}
    )
    frame.to_csv(tmp_path / "train.csv", index=False)
    frame[["image"]][:9].to_csv(tmp_path / "test.csv", index=False)
    frame[["image"]][:9].assign(dx="a").to_csv(tmp_path / "sample_submission.csv", index=False)
    assert checked(tmp_path, target="dx") == (24, 6)
    data = load_dataset(tmp_path, None, DataOptions(target="dx"))
    assert set(numbers_of(data.train) // 3).isdisjoint(numbers_of(data.test) // 3)
    data = load_dataset(tmp_path, None, DataOptions(target="dx", time="year"))
    assert numbers_of(data.test).tolist() == list(range(24, 30))
    with pytest.raises(InputError, match="--target"):
        load_dataset(tmp_path)


def write_parquet(path, numbers, hidden=False):
    def png(number):
        picture(number).save(file := io.BytesIO(), "PNG")
        return {"bytes": file.getvalue(), "path": f"{number}.png" if number % 2 else None}

    table = pa.table(
        {"image": list(map(png, numbers)), "label": -1 + 0 * numbers if hidden else numbers % 3}
    )
    info = {"info": {"features": {"label": {"names": CLASSES}}}}
    path.parent.mkdir(exist_ok=True)
    parquet.write_table(table.replace_schema_metadata({"huggingface": json.dumps(info)}), path, 7)


def test_images_in_parquet(tmp_path):
    for part in range(2):
        write_parquet(tmp_path / f"data/train-0000{part}-of-00002.parquet", ROWS[15 * part :][:15])
    write_parquet(test := tmp_path / "data/test-00000-of-00001.parquet", np.arange(30, 39))
    assert checked(tmp_path) == (30, 9)
    model = uqjax.fit("det", "mlp", tmp_path, key=KEY, epochs=1, progress=False, calibrate=False)
    arrays = np.stack([np.asarray(picture(number)) for number in range(30, 39)])
    expected = uqjax.predict(model, arrays)["confidence"]
    np.testing.assert_array_equal(uqjax.predict(model, test)["confidence"], expected)
    assert uqjax.predict(model, test)["name"][1] == "31.png"
    assert uqjax.evaluate(model, test, test_split="all")["num_examples"] == 9
    write_parquet(test, np.arange(30, 39), hidden=True)
    assert checked(tmp_path, target="label") == (24, 6)


def test_tables_of_numbers_may_be_named_for_their_splits(tmp_path):
    frame = pd.DataFrame({"x": ROWS / 2, "colour": LABELS, "y": ROWS**2 / 7})
    frame[:20].to_csv(tmp_path / "train.csv", index=False)
    frame[20:][["y", "colour", "x"]].to_csv(tmp_path / "test.csv", index=False)
    data = load_dataset(tmp_path, None, DataOptions(target="y"))
    assert sorted(data.test.inputs.tolist()) == [[n / 2, n % 3] for n in range(20, 30)]
    frame[20:][["colour", "x"]].to_csv(tmp_path / "test.csv", index=False)
    assert len(load_dataset(tmp_path, None, DataOptions(target="y")).test.targets) == 4


def test_a_tiff_with_several_pages_is_refused_by_name_but_a_preview_is_not(tmp_path):
    write(tmp_path, "{label}/{n}.png")
    picture(0).save(tmp_path / "a/x.tif", save_all=True, append_images=[Image.new("L", (2, 2))])
    assert checked(tmp_path) == (25, 6)
    picture(0).save(tmp_path / "a/x.tif", save_all=True, append_images=[picture(1)])
    with pytest.raises(InputError, match=r"x.tif has several pages"):
        load_dataset(tmp_path)


def test_a_copy_of_a_training_file_is_not_scored(tmp_path):
    write(tmp_path, "train/{label}/{n}.png")
    write(tmp_path, "test/{label}/{n}.png", range(30, 39))
    options = {"epochs": 1, "progress": False, "calibrate": False, "validation_fraction": 0}
    shutil.copy(tmp_path / "train/a/3.png", tmp_path / "test/a/again.png")
    model = uqjax.fit("det", "mlp", tmp_path, key=KEY, **options)
    with pytest.warns(UserWarning, match="Leaving out 1 of the 10 test images"):
        results = uqjax.evaluate(model)
    assert (results["num_examples"], results["overlap"]["test_left_out"]) == (9, 1)


@pytest.mark.parametrize("gone", ["a/0.png", "a"])
def test_a_missing_image_is_never_replaced_by_one_of_another_folder(gone, tmp_path):
    for label in CLASSES[:2]:
        write(tmp_path, label + "/{n}.png", range(30 if gone != "a" or label == "b" else 0))
    (tmp_path / "a/0.png").unlink(missing_ok=True)
    names = [f"{label}/{n}.png" for label in CLASSES[:2] for n in ROWS]
    pd.DataFrame({"file": names, "label": [x[0] for x in names]}).to_csv(
        tmp_path / "l.csv", index=False
    )
    with pytest.raises(InputError, match=r"'a/0\.png'"):
        load_dataset(tmp_path / "l.csv")


def test_a_missing_training_image_is_never_replaced_by_a_test_image(tmp_path):
    for split in ("train", "test"):
        write(tmp_path, split + "/{n}.png")
        frame = pd.DataFrame({"file": [f"{n}.png" for n in ROWS], "label": LABELS})
        frame.to_csv(tmp_path / f"{split}.csv", index=False)
    assert checked(tmp_path) == (30, 30)
    (tmp_path / "train/4.png").unlink()
    with pytest.raises(InputError, match=r"'4\.png' is not there"):
        load_dataset(tmp_path)
