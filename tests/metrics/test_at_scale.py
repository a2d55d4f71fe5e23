import subprocess
import sys

import pytest

from evaluate.benchmark import memory
from tests import tiny


@pytest.mark.slow
def test_sharded_metrics_on_eight_devices():
    argv = [sys.executable, "-m", "tests.metrics.on_eight_devices"]
    assert subprocess.check_output(argv, cwd=tiny.ROOT, env=tiny.environment(8)) == b"agree\n"


def test_a_language_models_logits_take_about_the_memory_of_optax():
    found = memory.measure()
    totals = found.pop("ClassificationTotals")  # It computes all the others at once.
    for kind, theirs in found.pop("optax").items():
        assert found["nll"][kind] <= 1.1 * theirs
        assert max(sizes[kind] for sizes in found.values()) <= 2.1 * theirs
        assert totals[kind] <= 2.5 * theirs
