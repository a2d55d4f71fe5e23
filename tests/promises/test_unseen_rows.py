"""Splits keep groups and times apart, and no decision rests on a row that was used before."""

import itertools

import numpy as np
import pandas as pd
import pytest

import uqjax
from tests import tiny
from tests.inference import noisy
from tests.tiny import KEY, command
from uqjax import InputError
from uqjax.core.rows import row_hashes
from uqjax.data.dataset import load_dataset
from uqjax.data.holding_out import folds_of
from uqjax.data.options import DataOptions
from uqjax.runs import unseen_rows
from uqjax.runs.fit import prepare
from uqjax.training.run_data import dataset_of
from uqjax.training.summary import describe_job

pytestmark = pytest.mark.filterwarnings("ignore:Passing over")
RANDOM, ROWS = np.random.default_rng(0), np.arange(800)
# The first feature tells the tests which row they have.
VISITS = pd.DataFrame(
    {
        "x": ROWS + 0.5,
        "patient": RANDOM.permutation(ROWS % 80),
        "year": 2000 + ROWS // 96,
        "month": ROWS // 8 % 12 + 1,
        "y": RANDOM.choice(["ill", "well"], 800),
    }
)


def parts(frame, **reading):
    """The frame's rows in each split and fold, and in the two shares of the validation split."""
    data = load_dataset(frame, None, DataOptions(target="y", **reading)).hold_out(0.2)

    def rows(split, chosen=slice(None)):
        return frame.iloc[split.inputs[chosen, 0].astype(int)]

    shares = [rows(data.validation, each) for each in data.validation_rows(0.5)]
    folds = folds_of(data.train.targets, 5, data.ties["train"])
    pairs = [tuple(rows(data.train, each) for each in fold) for fold in folds]
    return [rows(data.train), *shares, rows(data.test)], pairs


@pytest.mark.parametrize(
    ("name", "reading"),
    [("who", {"group": "who"}), ("patient_id", {}), ("CUSTOMERID", {}), ("id_patient", {})],
)
def test_a_group_is_never_on_both_sides_and_is_no_feature(name, reading):
    frame = VISITS.rename(columns={"patient": name})
    splits, folds = parts(frame, **reading)
    assert [each[name].nunique() for each in splits] == [52, 6, 6, 16]
    assert sum(map(len, splits)) == 800
    assert all(set(kept[name]).isdisjoint(held[name]) for kept, held in folds)
    job = prepare({"dataset": frame, "target": "y"} | reading)
    assert name not in dict(job.spec.scaling.features)
    assert f"the rows of each {name} stay together" in describe_job(job)


def test_the_latest_rows_are_held_out():
    splits, folds = parts(VISITS, time=["year", "month"])
    months = [12 * each.year + each.month for each in splits]
    assert all(a.max() < b.min() for a, b in itertools.pairwise(months))
    assert [len(each) for each in splits] == [512, 64, 64, 160]
    assert len(folds) == 5
    assert all(kept.x.max() < held.x.min() for kept, held in folds)


def test_with_both_a_group_that_has_late_rows_is_not_trained_on():
    frame = VISITS.assign(patient=(ROWS + 3) // 10, day=pd.Timestamp(2020, 1, 1))
    frame["day"] += pd.to_timedelta(ROWS, "D")
    with pytest.warns(UserWarning, match="Leaving out"):
        (train, *_, test), _ = parts(frame, time="day", group="patient")
    assert (train.day.max() < test.day.min(), len(test)) == (True, 160)
    assert set(train.patient).isdisjoint(test.patient)
    with pytest.raises(InputError, match="leaves none to train on"):
        parts(VISITS.assign(patient=ROWS % 5), time="year", group="patient")


def test_the_summary_names_the_flag_for_rows_in_time():
    job = prepare({"dataset": VISITS, "target": "y"})
    assert "to test on the latest rows, give --time year month" in describe_job(job)
    job = prepare({"dataset": VISITS, "target": "y", "time": ("year", "month")})
    assert list(dict(job.spec.scaling.features)) == ["x", "patient", "month"]


def test_a_rare_class_is_in_the_validation_split_in_any_order():
    for seed in range(40):
        labels = np.random.default_rng(seed).permutation(np.int32(np.arange(400) < 12))
        data = load_dataset((np.arange(400.0), labels)).hold_out(0.1)
        assert (len(data.validation.targets), data.validation.targets.sum()) in ((40, 1), (40, 2))


def test_rows_that_chose_an_epoch_fit_no_decision_here_or_in_a_later_run():
    data, options = noisy.arrays(), noisy.QUICK | {"key": KEY}
    first = uqjax.fit("deterministic", "mlp", data, keep_best=True, **options)
    stopping, others = (own := dataset_of(first.spec)).validation_rows(0.5)
    logits = uqjax.sample(first, data["x_val"][stopping], key=KEY)[0]
    nll = uqjax.metrics.nll(logits, data["y_val"][stopping], from_logits=True)
    assert nll == pytest.approx(min(row["validation_nll"] for row in first.history), rel=1e-5)
    for model in (first, uqjax.fit("deterministic", None, data, init=first, **options)):
        assert model.calibration.decisions.scaling.source.num_examples == 120
        (fold,) = unseen_rows.held_out(model, own).folds
        assert set(row_hashes(fold.unseen.inputs)) == set(row_hashes(data["x_val"][others]))


def test_a_run_whose_rows_all_chose_its_epoch_gets_its_decisions_from_folds(tmp_path):
    dataset = tiny.saved(tmp_path / "data.npz", noisy.arrays())
    options = noisy.QUICK | {"keep_best": True, "stopping_share": 1.0, "workdir": tmp_path / "run"}
    with pytest.warns(UserWarning, match="all the validation rows chose the epoch"):
        uqjax.fit("deterministic", "mlp", dataset, key=KEY, **options)
    refused = command("evaluate", workdir=tmp_path / "run", coverage=0.9, folds=0).message
    assert "validation_split" in refused
    results = command("evaluate", "--json", workdir=tmp_path / "run", coverage=0.9).json
    assert (results["folds"], results["decisions"]["conformal"]["num_examples"]) == (5, 400)


@pytest.mark.parametrize(
    ("other", "group"),
    [(ROWS % 7, "patient_id"), (VISITS.patient % 8, "other_id")],
    ids=["crossed", "nested"],
)
def test_of_two_ids_none_is_chosen_that_would_split_a_patient(other, group):
    frame = VISITS.rename(columns={"patient": "patient_id"}).assign(other_id=other)
    data = load_dataset(frame, None, DataOptions(target="y"))
    assert data.reading.group == group
    train, test = (frame.patient_id[x.inputs[:, 0].astype(int)] for x in (data.train, data.test))
    assert set(train).isdisjoint(test)


def test_the_greatest_value_is_tested_as_often_as_any_other():
    def is_tested(values):
        data = load_dataset({"x": np.arange(300.0), "y": values}, "regression", DataOptions())
        return values.argmax() in data.test.inputs

    draws = np.random.default_rng(0).lognormal(size=(100, 300))
    assert 8 <= sum(map(is_tested, draws)) <= 32


def test_choosing_the_epoch_never_costs_the_calibration():
    spec = prepare({"dataset": VISITS[:500], "target": "y", "epochs": 3}).spec
    assert (spec.training.keep_best, spec.training.folds) == (False, 0)
    assert prepare({"dataset": VISITS, "target": "y", "epochs": 3}).spec.training.keep_best
