import dataclasses
import json

import jax
import numpy as np
import pytest

import uqjax
from evaluate.experiments import from_scratch, from_scratch_models
from evaluate.experiments import from_scratch_plan as plan
from evaluate.experiments.from_scratch_plan import MCSD, PLAIN, Job
from tests import tiny

LENGTHS = {10: 0.003, 30: 0.003, 90: 0.003}


def made_up(job):
    """The plain network is best at 30 epochs and the lowest decay, and MCSD at 90 and rate 0.5."""
    nll = abs(job.epochs - 30) / 100 + job.weight_decay
    nll = 2 - job.epochs / 100 - job.drop_rate if job.drop_rate else nll
    return {"default": {"validation_nll": nll + job.seed / 1000, "nll": -nll}}


def whole_plan(record):
    records = {}
    while left := [
        j for j in plan.plan(LENGTHS, records, has_second_data=True) if j not in records
    ]:
        records[left[0]] = record(left[0])
    return records


def test_validation_gives_each_method_its_own_best_settings_from_as_many_trials():
    records = whole_plan(made_up)
    chosen = plan.finalists(LENGTHS, records)
    assert chosen[PLAIN] == [Job(PLAIN, 30, 0.001, None, seed) for seed in (0, 1, 2)]
    assert chosen[MCSD] == [Job(MCSD, 90, 0.001, 0.5, seed) for seed in (0, 1, 2)]
    assert all(job in records for jobs in chosen.values() for job in jobs)
    searched = [job.kind for job in records if not job.seed and not job.on_second_data]
    assert searched.count(PLAIN) == searched.count(MCSD) == 9
    assert len({job.name for job in records}) == len(records)


def test_only_a_variant_that_wins_on_the_first_data_is_tried_on_the_second():
    def record(job):
        change = {PLAIN: 0, MCSD: 0, plan.RISING: -0.01}.get(job.kind, 0.01)
        return {"default": {"validation_nll": plan.validation_nll(made_up(job)) + change}}

    records = whole_plan(record)
    assert [job.kind for job in records if job.on_second_data] == [PLAIN, MCSD, plan.RISING]


def test_a_report_need_not_wait_for_every_rate_but_waits_for_the_baseline():
    plain = plan.trials(PLAIN, 10, LENGTHS, {})
    mcsd = Job(MCSD, 10, 0.001, 0.05)
    records = {job: made_up(job) for job in [*plain, mcsd]}
    assert plan.winner(MCSD, 10, LENGTHS, records) is None
    assert plan.winner(MCSD, 10, LENGTHS, records, so_far=True) == mcsd
    del records[plain[1]]
    assert plan.finalists({10: 0.003}, records, so_far=True) == {}


def test_a_rising_rate_drops_nothing_in_the_first_step():
    data, method = tiny.blobs(), uqjax.methods.register(from_scratch_models.RisingMCSD)
    options = {"key": tiny.KEY, "epochs": 3, "batch_size": 160, "validation_fraction": 0}

    def losses(method):
        model = uqjax.fit(method, "resmlp", data, calibrate=False, **options)
        return [row["loss"] for row in model.history]

    rising, plain = losses(method(drop_rate=0.9)), losses("deterministic")
    assert rising[0] == pytest.approx(plain[0], rel=1e-5)
    assert rising[2] != pytest.approx(plain[2], rel=1e-5)
    assert losses(uqjax.methods.MCSD(drop_rate=0.9))[0] != pytest.approx(plain[0], rel=1e-5)


@pytest.mark.slow
def test_a_record_has_what_evaluate_gives_and_is_not_made_again(tmp_path):
    data = tiny.saved(tmp_path / "data.npz", tiny.images(count=200, side=4))
    argv = ["--size=tiny", f"--dataset={data}", f"--workdir={tmp_path}"]
    from_scratch.main([*argv, "--most=1"])
    ((job, record),) = from_scratch.read_records(tmp_path).items()
    expected = uqjax.evaluate(uqjax.load(tmp_path / job.name), key=jax.random.key(0))["calibrated"]
    found = record["default"]
    assert (found["nll"], found["error"]) == pytest.approx(
        (expected["nll"], expected["error"]), abs=1e-4
    )

    # Six records complete the first length.
    others = [job.but(weight_decay=decay) for decay in (0.003, 0.00033)]
    for other in [*others, *(job.but(kind=MCSD, drop_rate=rate) for rate in (0.02, 0.05, 0.1))]:
        halved = found | {"nll_by_part": list(np.divide(found["nll_by_part"], 2))}
        copy = record | {"job": dataclasses.asdict(other), "default": halved}
        (tmp_path / f"records/{other.name}.json").write_text(json.dumps(copy))
    from_scratch.main([*argv, "--report"])
    assert "**0.500 (" in (tmp_path / "table.md").read_text()
    with pytest.raises(SystemExit, match="other settings"):
        from_scratch.main([*argv, "--size=reduced"])
