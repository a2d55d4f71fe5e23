import numpy as np
import pytest
from sklearn.datasets import load_digits

from tests import tiny
from uqjax import InputError
from uqjax.data import builtin, npz
from uqjax.data.dataset import load_dataset
from uqjax.data.examples import load_ood_sets, load_test_split
from uqjax.data.labels import class_numbers
from uqjax.data.options import DataOptions
from uqjax.data.targets import TargetForm
from uqjax.inputs import scaling_of

CLEAN = tiny.images()


def load_ood_inputs(data, scaling, reading):
    (inputs,) = load_ood_sets(data, None, scaling, reading).values()
    return inputs


def changed(prefix, change):
    return {name: change(a) if name.startswith(prefix) else a for name, a in CLEAN.items()}


@pytest.mark.parametrize(
    "arrays",
    [
        changed("x", lambda x: x[..., 0]),
        changed("x", lambda x: x.astype(np.int64)),
        changed("x", lambda x: x.astype(">f8")),
        changed("x", np.asfortranarray),
        changed("x", lambda x: x.transpose(0, 3, 1, 2)),
        changed("y", lambda y: np.eye(3, dtype=np.float32)[y]),
        changed("y", lambda y: y.astype(str)),
        changed("y", lambda y: y.astype(bytes)[:, None]),
        {f"{name[2:]}_{'images' if name[0] == 'x' else 'labels'}": a for name, a in CLEAN.items()},
        changed("y", lambda y: y[:, None].astype(np.uint8)),
        changed("y", lambda y: y.astype(float)) | {"classes": np.array([b"0", b"1", b"2"])},
        {name.capitalize(): array for name, array in CLEAN.items()},
        CLEAN | {"notes": np.array([{"never": "read"}])},
    ],
)
def test_files_as_people_save_them(tmp_path, arrays):
    np.savez_compressed(tmp_path / "ü data.npz", **arrays)
    data = load_dataset(tmp_path / "ü data.npz")
    assert data.classes == ("0", "1", "2")
    for name, split in (("train", data.train), ("test", data.test)):
        np.testing.assert_array_equal(split.inputs, CLEAN[f"x_{name}"])
        np.testing.assert_array_equal(split.targets, CLEAN[f"y_{name}"])
    assert scaling_of(data.train.inputs) == scaling_of(CLEAN["x_train"])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (changed("y_test", lambda y: y + 1), "test split .* label 3 in row 2.* 0 to 2"),
        (changed("y_train", lambda y: y - 1), "train split .* label -1"),
        (changed("y", lambda y: y + 1), "no label 0"),
        (CLEAN | {"classes": ["cat", "dog"]}, "label 2 .* 0 to 1"),
        (changed("y", lambda y: 0 * y), "fewer than two classes"),
        (changed("y", lambda y: y.astype(float)), "Set task"),
        (changed("y", lambda y: 2 - np.eye(3, dtype=int)[y]), "one label or one-hot row"),
        (changed("x", lambda x: x.astype(str)), "must hold numbers"),
        (changed("y", lambda y: y.astype(str)) | {"y_test": ["9"] * 19}, "class '9' .row 0"),
        (changed("y", lambda y: y.astype(object)), "never unpickled"),
        (changed("y_train", lambda y: y[1:]), "70 rows, but x_train has 71"),
        (
            changed("x_test", lambda x: x[:, 1:]),
            r"\(7, 8, 1\), but the training split has \(8, 8, 1\)",
        ),
        (changed("x", lambda x: np.where(x > 200, np.nan, x)), "NaN or infinity in row"),
        (changed("", lambda array: array[:0]), "no examples"),
        ({"x_train": CLEAN["x_train"]}, "has no labels"),
        ({"arr_0": CLEAN["x_train"], "arr_1": CLEAN["y_train"]}, "holds arr_0, arr_1. Name"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        load_dataset(tiny.saved(tmp_path / "data.npz", arrays))


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:900] + bytes(9) + b[909:]]
)
def test_damaged_files(tmp_path, damage):
    path = tiny.saved(tmp_path / "data.npz", CLEAN)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        load_dataset(path)


def test_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(npz, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="the limit is"):
        load_dataset(tiny.saved(tmp_path / "data.npz", CLEAN))


def test_validation_is_held_out_of_training():
    rows = np.arange(100)
    data = load_dataset((rows, rows + 0.5)).hold_out(0.2)
    assert len(data.validation.inputs) == 20
    assert sorted([*data.train.inputs[:, 0], *data.validation.inputs[:, 0]]) == list(rows)
    np.testing.assert_array_equal(data.validation.targets, data.validation.inputs + 0.5)


@pytest.mark.parametrize("dtype", [str, object, np.dtypes.StringDType()])
def test_the_only_example_of_a_class_is_trained_on(dtype):
    labels = np.array([*"aaaab", *"c" * 10], dtype)  # Every fifth is for testing, and so is b.
    data = load_dataset({"x": np.arange(15.0), "y": labels})
    assert data.classes == ("a", "b", "c")
    assert data.test.targets.tolist() == [2, 2]


def test_a_given_validation_split_is_used():
    data = load_dataset(CLEAN | {"x_val": CLEAN["x_test"][:5], "y_val": CLEAN["y_test"][:5]})
    assert [len(s.inputs) for s in (data.hold_out(0.5).train, data.hold_out(0.5).validation)] == [
        71,
        5,
    ]


def test_test_labels_are_matched_by_name():
    def labels(names):
        scaling = scaling_of(CLEAN["x_train"])
        form = TargetForm("classification", ("a", "b", "c"))
        return load_test_split(CLEAN | {"classes": names}, scaling, form, DataOptions())[1]

    np.testing.assert_array_equal(labels(["b", "a", "c"]), np.array([1, 0, 2])[CLEAN["y_test"]])
    with pytest.raises(InputError, match=r"class 'd'.*use ood"):
        labels(["a", "b", "d"])


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("train[:10%]", range(10)),
        ("[-3:]", range(97, 100)),
        ("train[ 2 : 4 ] + val[50%:]", [2, 3, 102, 103]),
    ],
)
def test_split_slices(text, rows):
    x = np.arange(104) + 0.5
    arrays = {"x_train": x[:100], "y_train": x[:100], "x_val": x[100:], "y_val": x[100:]}
    data = load_dataset(arrays, reading=DataOptions(train_split=text))
    np.testing.assert_array_equal(data.train.inputs[:, 0], x[rows])
    np.testing.assert_array_equal(data.train.targets[:, 0], x[rows])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extra", "no extra split. It has train, test"),
        ("[5:5]", "no examples"),
        ("[3]", "no split"),
    ],
)
def test_bad_slices(text, message):
    with pytest.raises(InputError, match=message):
        load_dataset(CLEAN, reading=DataOptions(train_split=text))


def test_ood_inputs_get_the_size_and_channels_of_the_model():
    grey = np.full((2, 20, 40), 51, np.uint8)
    grey[:, :, :3] = 0  # Outside the centre square.
    model = scaling_of(tiny.images(channels=3)["x_train"])
    np.testing.assert_array_equal(
        load_ood_inputs(grey, model, DataOptions()), np.full((2, 8, 8, 3), 51)
    )
    red = np.tile(np.uint8([200, 0, 0]), (1, 8, 8, 1))
    unit = scaling_of(CLEAN["x_train"] / 255)
    np.testing.assert_allclose(load_ood_inputs(red, unit, DataOptions()), 60 / 255, rtol=1e-6)


@pytest.mark.parametrize(
    ("listed", "classes", "expected"),
    [(("3", "5"), "0123456789", [5, 3]), (None, "210", [1, 2]), (("b", "a"), "012", [1, 0])],
)
def test_numbers_that_are_names(listed, classes, expected):
    assert class_numbers(np.array([1, 0]), listed, tuple(classes), "y").tolist() == expected


def test_a_model_of_normalised_images_refuses_pixels():
    with pytest.raises(InputError, match="trained on values from -1 to"):
        load_ood_inputs(CLEAN["x_test"], scaling_of(CLEAN["x_train"] / 127.5 - 1), DataOptions())


def test_builtin_sets():
    digits, diabetes, toy = map(load_dataset, ("digits", "diabetes", "toy"))
    assert (len(digits.train.inputs), len(digits.test.inputs)) == (1437, 360)
    assert np.ptp(np.bincount(digits.test.targets)) <= 2
    assert diabetes.classes is None
    assert len(diabetes.train.inputs) + len(diabetes.test.inputs) == 442
    x, y = toy.train
    assert ((y - np.sin(x)) * (1 + np.exp(-x))).std() == pytest.approx(0.15, rel=0.05)
    assert abs(x).max() <= np.pi < abs(load_ood_inputs("toy", scaling_of(x), DataOptions())).min()


def test_scaling_standardises_each_channel():
    inputs = tiny.images(channels=3)["x_train"] // np.array([1, 2, 255], np.uint8)
    scaled = np.asarray(scaling_of(inputs)(inputs))
    np.testing.assert_allclose(scaled.mean(axis=(0, 1, 2)), 0, atol=1e-5)
    np.testing.assert_allclose(scaled.std(axis=(0, 1, 2)), [1, 1, 0], atol=1e-5)


def test_pixels_in_other_units_are_refused():
    with pytest.raises(InputError, match="Divide them by 255"):
        scaling_of(CLEAN["x_train"] / 255).check(np.float32(CLEAN["x_test"]), "inputs")


def test_the_digits_are_those_of_scikit_learn():
    theirs, ours = load_digits(), builtin.digits()
    is_test = np.isin(np.arange(1797), np.argsort(theirs.target, kind="stable")[::5])
    for split, rows in (("train", ~is_test), ("test", is_test)):
        np.testing.assert_array_equal(ours[f"x_{split}"], np.round(theirs.images[rows] / 16 * 255))
        np.testing.assert_array_equal(ours[f"y_{split}"], theirs.target[rows], strict=True)
    np.testing.assert_array_equal(ours["classes"], theirs.target_names, strict=True)
