import json

import pytest

from evaluate.experiments import morphing
from tests.faces.test_verify import people  # noqa: F401

pytestmark = pytest.mark.slow


def test_folds_hold_out_other_people_in_turn(people, tmp_path, monkeypatch):  # noqa: F811
    training = "--recipe=faces --model=resmlp --image_size=12 --epochs=1 --batch_size=4 --shift=0"
    monkeypatch.setitem(morphing.SIZES["reduced"], "training", training)
    sizes = ["--many=3", "--few=2", "--held=4", "--folds=2", "--far=0.1", "--num_samples=4"]
    morphing.main([f"--dataset={people}", f"--workdir={tmp_path}", *sizes])

    config = json.loads((tmp_path / "fold2-3/run/config.json").read_text())
    assert config["task"]["classes"] == ["s1", "s2", "s3"]
    models = json.loads((tmp_path / "results.json").read_text())["models"]
    first, second = models["3 people, fold 1"], models["3 people, fold 2"]
    assert (first["test_people"], second["test_people"]) == (["s3", "s4"], ["s7", "s8"])
    assert models["3 people, mean"]["eer"] == pytest.approx((first["eer"] + second["eer"]) / 2)
    assert len(models["2 people, fold 1"]["attack"]) == 9
    assert (tmp_path / "attack.png").stat().st_size > 1000
