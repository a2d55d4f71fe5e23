import numpy as np
import pytest

from uqjax import InputError
from uqjax.data.dataset import load_dataset
from uqjax.data.examples import load_unlabelled
from uqjax.data.options import DataOptions
from uqjax.inputs import scaling_of

CLEAN = (
    "id,size,colour,price\nk1,1.5,red,10.5\nk2,2.5,blue,20.5\nk3,3.5,red,30.5\nk4,4.5,blue,5.5\n"
)
ROWS = [[1.5, 1, 10.5], [2.5, 0, 20.5], [3.5, 1, 30.5], [4.5, 0, 5.5]]

pytestmark = pytest.mark.filterwarnings("ignore:Passing over")


def load(tmp_path, text, target="price", task=None, encoding="utf-8", **reading):
    (path := tmp_path / "data.csv").write_text(text, encoding=encoding)
    return load_dataset(
        path, task, DataOptions(target=target, train_split="all", test_fraction=0, **reading)
    )


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace(",", ";").replace(".", ","), "cp1252"),
        ("Prices\n\n" + CLEAN.replace(",", "\t").replace("price", " Price") + "\n\n", "utf-16"),
        (CLEAN.replace("id,", "customer,").replace("k", "100"), "utf-8"),
        (CLEAN.replace("3.5,red", "3.5, Red "), "utf-8"),
    ],
)
def test_files_as_people_save_them(tmp_path, text, encoding):
    data = load(tmp_path, text, encoding=encoding)
    assert data.classes is None
    np.testing.assert_array_equal(np.hstack(data.train), ROWS)


@pytest.mark.parametrize(
    ("labels", "task", "classes"),
    [
        (["cat", "Dog", "Cat", "cat"], None, ("cat", "Dog")),
        (["-1", "1", "-1.0", "-1"], None, ("-1", "1")),
        (["007", "010", "007", "007"], None, ("007", "010")),
        (["3", "10", "3", "3"], "classification", ("3", "10")),
    ],
)
def test_class_columns(tmp_path, labels, task, classes):
    data = load(
        tmp_path, "x,y\n" + "".join(f"0.5,{y}\n" for y in labels), "y", task, merge_classes=True
    )
    assert (data.classes, data.train.targets.tolist()) == (classes, [0, 1, 0, 0])


@pytest.mark.parametrize(
    ("text", "target", "message"),
    [
        (CLEAN, None, "--target=COLUMN"),
        (CLEAN, "cost", "no header with a column named 'cost'.*id,size"),
        (CLEAN.replace("2.5", "2.5x"), "price", "row 3 .*'size' is '2.5x'"),
        (CLEAN.replace("2.5", "inf"), "price", "row 3 .*infinite"),
        (CLEAN.replace("20.5", '"20,5"'), "price", "row 3 .*'20,5' does not have the decimal mark"),
        (CLEAN.replace(".5\n", "\n"), "price", "classes or values. Set task"),
        (CLEAN + "Total,12.0,,67.0\n", "price", "row 6 .* holds totals"),
        ("x;y\n1.200;0,5\n950;1,5\n", "y", "row 2 .*decimals or thousands"),
        (CLEAN.replace("colour", "Size"), "price", "two columns named"),
    ],
)
def test_doubtful_files_say_why(tmp_path, text, target, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text, target)


@pytest.mark.parametrize(("width", "ending"), [(20, "c18, c19."), (21, "c18, c19, ....")])
def test_a_list_of_columns_says_when_it_is_cut_short(tmp_path, width, ending):
    text = ",".join(f"c{i}" for i in range(width)) + "\n" + ",".join(["0.5"] * width)
    with pytest.raises(InputError, match="no column named 'absent'") as error:
        load(tmp_path, text, "c0", ignore=["absent"])
    assert str(error.value).endswith(ending)


def test_columns_can_be_left_out_and_an_input_cannot_be_the_target(tmp_path):
    layout = load(tmp_path, CLEAN).layout
    reading = DataOptions(target="price", ignore=["Colour"], test_fraction=0)
    assert load_dataset(tmp_path / "data.csv", None, reading).layout.features == (("size", None),)
    with pytest.raises(InputError, match="'size' is an input"):
        load_dataset(tmp_path / "data.csv", None, DataOptions(target="size"), layout)


def test_new_rows_are_read_by_column_name(tmp_path):
    data = load(tmp_path, CLEAN)
    scaling = scaling_of(data.train.inputs, data.layout)
    (path := tmp_path / "new.csv").write_text("Colour,who,size\nred,Ann,7\ngreen,Bo,8\n")
    with pytest.warns(UserWarning, match="row 3 .*'green', which training never saw"):
        part = load_unlabelled(path, scaling, DataOptions(), None, "all")
    assert (part.inputs.tolist(), part.names.tolist()) == ([[7, 1], [8, -1]], ["Ann", "Bo"])
    path.write_text("size\n7\n")
    with pytest.raises(InputError, match="no column named 'colour'"):
        load_unlabelled(path, scaling, DataOptions(), None, "all")
