import json

import pytest

from evaluate.benchmark import growth, score_memory

pytestmark = pytest.mark.slow


def test_score_memory_measures_the_command():
    found = json.loads(json.dumps(score_memory.measure(passes=2, rows=200)))
    assert found["file_bytes"] > 4 * 2 * 200 * 1000
    # JAX alone takes more than 50 MB, so a figure in the wrong unit falls outside.
    assert 5e7 < found["peak_bytes"] < 2e9
    assert 0 < found["error"] < 0.6
    assert "[2, 200, 1000]" in score_memory.as_text(found)


def test_growth_runs_each_work_at_three_sizes(monkeypatch):
    monkeypatch.setattr(growth, "_WORK", {"CRPS": growth._WORK["CRPS"]})
    found = json.loads(json.dumps(growth.measure(passes=2, rows=3)))
    assert list(found["seconds"]["CRPS"]) == ["base", "rows", "passes"]
    found["seconds"]["CRPS"] = {"base": 0.5, "rows": 5.0, "passes": 6.0}
    assert growth.as_text(found).split()[-3:] == ["500.0", "10.0x", "12.0x"]
