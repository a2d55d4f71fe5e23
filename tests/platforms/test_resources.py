"""The limits are those of the job, and what comes from a user's data stays private."""

import stat

import numpy as np
import pandas as pd
import pytest

import uqjax
from uqjax import InputError, resources
from uqjax.storage.files import write_text
from uqjax.storage.row_cache import RowCache
from uqjax.tasks import Classification
from uqjax.tasks.classification import ClassPrediction

MIB = 2**20


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def equip(files, **variables):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        forget()

    def forget():
        resources.memory_bytes.cache_clear()
        resources.cores.cache_clear()

    monkeypatch.setattr(resources, "ROOT", tmp_path)
    yield equip
    forget()


@pytest.mark.parametrize(
    ("files", "variables"),
    [
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/memory.max": 64 * MIB}, {}),
        (
            {
                "proc/self/cgroup": "0::/slurm/job/step",
                "sys/fs/cgroup/slurm/job/step/memory.max": "max",
                "sys/fs/cgroup/slurm/job/memory.max": 64 * MIB,
            },
            {},
        ),
        (
            {
                "proc/self/cgroup": "5:cpu:/\n4:memory:/docker/abc",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": 64 * MIB,
            },
            {},
        ),
        ({}, {"SLURM_MEM_PER_NODE": "64"}),
    ],
)
def test_the_memory_is_that_of_the_job(machine, files, variables):
    machine(files, **variables)
    assert resources.memory_bytes() == 64 * MIB


def test_the_cores_are_those_of_the_job(machine):
    machine({}, SLURM_CPUS_PER_TASK="1")
    assert resources.cores() == 1


def test_what_would_not_fit_the_job_is_refused(machine, tmp_path):
    machine({}, SLURM_MEM_PER_NODE="4")  # A thousandth of the memory that the manual speaks of.
    many = {"probs": np.full((4000, 2), 0.5), "labels": np.zeros(4000, int)}
    with pytest.raises(InputError, match=r"4,000 examples, and the limit .* is 3,906"):
        uqjax.score(many)
    wide = {"logits": np.zeros((100, 500)), "labels": np.zeros(100, int)}
    with pytest.raises(InputError, match="50,000 values in one sample"):
        uqjax.score(wide, validation=wide, calibrate=True)
    frame = pd.DataFrame(np.zeros((1000, 30))).add_prefix("p").assign(label=0)
    frame.to_csv(tmp_path / "t.csv")
    frame.to_parquet(tmp_path / "t.parquet")
    for name in ("t.csv", "t.parquet"):
        with pytest.raises(InputError, match="cells, and the limit for this job's memory"):
            uqjax.score(tmp_path / name)


def test_an_output_keeps_its_mode_and_cached_features_are_private(tmp_path, monkeypatch):
    (path := tmp_path / "out.csv").touch(0o600)
    write_text(path, "new")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    monkeypatch.setenv("UQJAX_CACHE_DIR", str(tmp_path))
    (tmp_path / "features").mkdir(0o755)
    RowCache("0" * 32, 4).put(1, b"abcd")
    assert stat.S_IMODE((tmp_path / "features").stat().st_mode) == 0o700


def test_a_set_can_be_parsed_whatever_the_names_of_its_classes():
    task, zeros = Classification(("a|b", "c\\", "d")), np.zeros(1)
    prediction = ClassPrediction(np.log([[0.5, 0.3, 0.2]]), *[zeros] * 4, np.ones((1, 3), bool))
    assert task.columns(prediction, {}, False)["set"].tolist() == [r"a\|b|c\\|d"]
