"""The role that each column of a table gets, in every kind of file."""

import datetime
import gzip
import tracemalloc
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import uqjax
from tests.export import exported
from tests.tiny import KEY
from uqjax import InputError
from uqjax.data.dataset import load_dataset
from uqjax.data.examples import load_unlabelled
from uqjax.data.options import DataOptions
from uqjax.inputs import scaling_of
from uqjax.storage.text import folded

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RANDOM, ROWS = np.random.default_rng(0), np.arange(200)
BASE = pd.DataFrame({"a": RANDOM.normal(size=200).round(3), "y": RANDOM.normal(size=200).round(3)})
DAYS = pd.Series(pd.Timestamp(2019, 12, 28) + pd.to_timedelta(3 * ROWS, "D"))
FULL = BASE.assign(date=DAYS, colour=RANDOM.choice(["red", "Größe"], 200), flag=ROWS % 3 == 0)


def load(source, task=None, like=None, **reading):
    reading = {"target": "y", "train_split": "all", "test_fraction": 0} | reading
    return load_dataset(source, task, DataOptions(**reading), like)


def roles(source, **reading):
    return dict(load(source, **reading).layout.features)


def new_rows(data, source):
    return load_unlabelled(
        source, scaling_of(data.train.inputs, data.layout), DataOptions(), None, "all"
    )


def test_a_date_gives_its_calendar():
    times = ["2024-02-29 18:00", "2022-01-03 06:30", "2023-12-31 00:00"]
    data = load(pd.DataFrame({"when": pd.to_datetime(times), "y": [0.5, 1.5, 2.5]}))
    expected = [[19782.75, 60, 29, 3, 18], [18995.2708, 3, 3, 0, 6.5], [19722, 365, 31, 6, 0]]
    np.testing.assert_allclose(data.train.inputs, expected, rtol=1e-7)


@pytest.mark.parametrize(
    "written",
    [
        *(DAYS.dt.strftime(form) for form in ("%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "%d/%m/%Y")),
        *(DAYS.dt.strftime(form) for form in ("%d-%b-%y", "%B %d, %Y", "%Y%m%d", "%Y/%m/%d")),
        DAYS.dt.strftime("%Y-%m-%dT%H:%M:%S+02:00"),
        (DAYS - pd.Timestamp(1899, 12, 30)).dt.days,
        (DAYS - pd.Timestamp(1970, 1, 1)).dt.total_seconds(),
        1000 * (DAYS - pd.Timestamp(1970, 1, 1)).dt.total_seconds(),
    ],
)
def test_dates_as_people_write_them(written, tmp_path):
    FULL.assign(date=written).to_csv(path := tmp_path / "t.csv", index=False)
    data = load(path)
    assert data.sha256 == load(FULL).sha256
    # In these rows alone, the day and the month could be either way round.
    FULL.assign(date=written)[2:5].to_csv(path, index=False)
    np.testing.assert_array_equal(new_rows(data, path).inputs, data.train.inputs[2:5])


def test_typed_dates_in_other_forms():
    for date in (DAYS.dt.date, DAYS.dt.tz_localize("Asia/Tokyo"), DAYS.astype(object)):
        assert load(FULL.assign(date=date)).sha256 == load(FULL).sha256
    with pytest.raises(InputError, match=r"row 7 .* '31.02.2020', but must be a date"):
        load(FULL.assign(date=DAYS.dt.strftime("%d.%m.%Y").mask(ROWS == 7, "31.02.2020")))


def test_every_kind_of_file_gives_the_same_examples(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(FULL.to_csv(index=False).encode()))
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="about")
        FULL.to_excel(book, sheet_name="rows", index=False, startrow=2, startcol=1)
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/_SUCCESS").touch()
    for number in range(2):
        FULL[100 * number :][:100].to_parquet(tmp_path / f"parts/{number}.parquet", index=False)
    found = {load(tmp_path / name).sha256 for name in ("t.csv.gz", "t.xlsx", "parts")}
    assert found == {load(FULL).sha256}
    for name in ("t.csv.gz", "t.xlsx"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:500])
        with pytest.raises(InputError, match="damaged"):
            load(tmp_path / name)


def test_parquet_keeps_its_ids_and_categories(tmp_path):
    frame = BASE.assign(postcode=pd.Categorical(1000 + ROWS % 4))
    ids = [uuid.UUID(int=2**127 + i * 977**9) for i in range(200)]
    table = pa.table(frame).append_column("ref", pa.array([x.bytes for x in ids], pa.uuid()))
    parquet.write_table(table, path := tmp_path / "t.parquet")
    assert roles(path) == roles(frame) == {"a": None, "postcode": ("1000", "1001", "1002", "1003")}
    assert new_rows(load(path), path).names.tolist() == list(map(str, ids))


def test_a_small_parquet_file_that_decodes_to_too_much_is_refused_first(tmp_path):
    text = pa.DictionaryArray.from_arrays(np.zeros(12_000, np.int32), ["x" * 100_000])
    table = pa.table({"note": text, "y": np.zeros(12_000)})
    parquet.write_table(table, path := tmp_path / "t.parquet", store_schema=False)
    pool = pa.default_memory_pool()
    before = pool.max_memory()
    with pytest.raises(InputError, match="decodes to over the limit"):
        load(path)
    assert pool.max_memory() < before + 2**26


def test_many_categories_take_memory_in_proportion_to_the_cells():
    codes = RANDOM.integers(0, 2000, (20_000, 5))
    frame = pd.DataFrame(np.char.add("c", codes.astype(str)), columns=list("pqrst")).assign(y=0.5)
    tracemalloc.start()
    data, (_, peak) = load(frame), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert data.train.inputs.shape == (20_000, 5)
    assert len(data.layout.features[0][1]) > 1900
    assert peak < 300 * codes.size


@pytest.mark.parametrize("texts", [("5'11", "6'1"), ("120 80", "130 85"), ("10²", "10³")])
def test_what_only_looks_like_a_number_is_text(texts):
    assert roles(BASE.assign(c=np.tile(texts, 100)))["c"] == texts


def test_thousands_may_be_set_apart():
    data = load(BASE.assign(c=np.tile(["1 200", "12'345.5"], 100)))
    assert data.train.inputs[:2, 1].tolist() == [1200, 12345.5]


def test_tickets_with_letters_are_no_numbers():
    tickets = [f"A/5 {n // 2}" if n % 8 < 2 else str(7000 + 3 * (n // 2)) for n in ROWS]
    assert len(roles(BASE.assign(ticket=tickets))["ticket"]) == 100


@pytest.mark.parametrize(
    ("name", "is_id"),
    [
        *((name, True) for name in ("CUSTOMERID", "id_patient", "userId", "Order ID", "uuid")),
        *((name, False) for name in ("amount_paid", "uric_acid", "bid", "is_valid", "width")),
    ],
)
def test_an_id_is_no_feature_unless_it_is_kept(name, is_id):
    frame = BASE.assign(**{name: RANDOM.permutation(200) * 3})
    assert (name in roles(frame)) != is_id
    assert name in roles(frame, keep=[name])


def test_a_count_of_weeks_is_a_feature_and_one_of_rows_is_not():
    assert list(roles(BASE.assign(week=ROWS, sample=ROWS))) == ["a", "week"]
    assert list(
        roles(pd.DataFrame({"x": ROWS, "y": BASE.y, "note": list(map(hex, ROWS))}), keep="x")
    ) == ["x"]


@pytest.mark.parametrize("regression", [False, True])
def test_a_copy_of_the_target_is_refused_unless_it_is_kept(regression):
    frame = BASE.assign(y=np.where(BASE.y > 0, "yes", "no"), code=7 * (BASE.y > 0))
    frame = BASE.assign(code=BASE.y) if regression else frame
    with pytest.raises(InputError, match=r"'code' .* gives away 'y'.*--keep"):
        load(frame)
    assert "code" in roles(frame, keep="code")


def test_many_whole_numbers_are_values():
    assert load(BASE.assign(y=RANDOM.integers(10**4, 10**6, 200))).classes is None


def test_every_row_to_predict_keeps_its_place_and_its_id(tmp_path):
    data = load(BASE.assign(grade=np.tile(["Good", "Average"], 100)))
    text = 'note,customer_id,a,grade\nsoon please,#1,,\n\n,,,\n# a remark\n"x\n\ny",#3,2,good.\n'
    text += "ok,4,3,Average\n"
    (path := tmp_path / "new.csv").write_text(text)
    part = new_rows(data, path)
    assert part.names.tolist() == ["#1", "", "#3", "4"]
    np.testing.assert_array_equal(part.inputs, [[np.nan, -1], [np.nan, -1], [2, 1], [3, 0]])
    path.write_text("note,a,grade\nsoon please,1,Good\nno hurry,2,Good\n")
    assert new_rows(data, path).names is None
    path.write_text("id,a,grade\n#1,,\n#2,1,Good\n")
    assert new_rows(data, path).names.tolist() == ["#1", "#2"]


@pytest.mark.parametrize("as_frame", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_values_far_from_zero_keep_their_digits(as_frame):
    share = np.random.default_rng(0).random(600)
    x, y = np.c_[1.7e9 + 60 * share], 1e7 + share + 0.05 * np.random.default_rng(1).normal(size=600)
    x = pd.DataFrame({"x": x[:, 0]}) if as_frame else x
    options = {"key": KEY, "epochs": 30, "learning_rate": 0.01, "progress": False}
    model = uqjax.fit("deterministic", "mlp", (x[:400], y[:400]), **options)
    errors = uqjax.predict(model, x[400:])["mean"] - y[400:]
    rmse = uqjax.evaluate(model, (x[400:], y[400:]))["rmse"]
    assert 0.04 < rmse == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)
    assert rmse < 0.07
    for mean in (model.apply(x[400:]).mean, uqjax.sample(model, x[400:], key=KEY).mean):
        np.testing.assert_allclose(np.ravel(mean), y[400:], atol=0.7)


def test_a_caller_can_follow_the_metadata_of_an_export(tmp_path):
    frame = FULL.assign(y=BASE.y + 3 * (FULL.colour == "Größe"), a=BASE.a.mask(ROWS % 9 == 0))
    model = uqjax.fit("deterministic", None, frame, target="y", key=KEY, epochs=5, progress=False)
    metadata = uqjax.export(model, tmp_path / "model.onnx")["metadata"]

    def value(row, feature):
        cell = row[feature["column"]]
        if "categories" in feature:
            return [folded(each) for each in feature["categories"]].index(folded(str(cell)))
        if "of_date" in feature:
            days = (cell - datetime.datetime(1970, 1, 1)).days
            parts = {"days since 1970": days, "day of year": cell.dayofyear}
            return (parts | {"day of month": cell.day, "weekday": cell.weekday()})[
                feature["of_date"]
            ]
        return np.isnan(cell) if "is_missing" in feature else cell

    features = metadata["inputs"]["features"]
    assert {"column": "colour", "categories": ["Größe", "red"]} in features
    x = [[value(row, feature) for feature in features] for _, row in frame.iterrows()]
    found = exported.run(tmp_path / "model.onnx", np.array(x))["mean"][:, 0]
    np.testing.assert_allclose(found, uqjax.predict(model, frame)["mean"], atol=1e-4)


def test_a_class_is_one_however_its_accent_is_stored_and_a_full_stop_is_pointed_out():
    assert len(load(BASE.assign(y=["K\u00e4fer", "Ka\u0308fer", "bee", "bee"] * 50)).classes) == 2
    with pytest.warns(UserWarning, match="a full stop.*--merge_classes"):
        load(frame := BASE.assign(y=["ant", "ant.", "bee", "bee"] * 50))
    assert len(load(frame, merge_classes=True).classes) == 2


def test_numbers_are_dates_only_if_their_name_or_their_size_tells():
    frame = BASE.assign(salary=40_000 + 37 * ROWS, response_time=20_000 + 99.5 * ROWS)
    with pytest.warns(UserWarning, match="'salary' is read as numbers"):
        assert roles(frame) == {"a": None, "salary": None, "response_time": None}
    turnover = BASE.assign(turnover=10**9 + 10**6 * RANDOM.permutation(200))
    assert roles(turnover, keep="turnover") == {"a": None, "turnover": None}
    data = load(frame.rename(columns={"salary": "date"}))
    with pytest.raises(InputError, match="'date' is '0', but must be a date"):
        new_rows(data, frame[:3].assign(date=[40_000, 0, 41_000]))


@pytest.mark.parametrize("regression", [False, True])
def test_a_gap_does_not_hide_a_copy_of_the_target(regression):
    frame = BASE if regression else BASE.assign(y=1 * (BASE.y > 0))
    with pytest.raises(InputError, match="gives away"):
        load(frame.assign(again=frame.y.mask(ROWS == 5)))


def test_every_spelling_of_a_missing_category_is_the_same():
    data = load(BASE.assign(colour=np.array(["red", "blue", ""])[ROWS % 3]))
    inputs = new_rows(data, pd.DataFrame({"a": 0.0, "colour": ["", "NA", "null", "pink"]})).inputs
    assert inputs[:, 1].tolist() == [0, 0, 0, -1]
