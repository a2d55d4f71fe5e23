import json
from functools import partial

import numpy as np
import pytest

pytest.importorskip("torchmetrics", reason="needs the benchmark extra")

from evaluate.benchmark import __main__ as command
from evaluate.benchmark import heads, ours, sampling, training, transformer

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "make_race",
    [
        partial(training.race, "resnet8", "float32", 4),
        partial(sampling.race, "resnet14", "float32", 2, [(1, 10)]),
        partial(heads.predicting, "mlp", 2, "float32", 4),
        partial(heads.training, "mlp", 2, "float32", 4),
        partial(transformer.features, "float32", 28, 2),
        partial(transformer.sampling, "float32", 28, 2),
    ],
    ids=["training", "sampling", "predicting heads", "training heads", "features", "transformer"],
)
def test_entrants_do_the_same_work(make_race, monkeypatch):
    monkeypatch.setattr(ours, "CIFAR", (8, 8, 3))
    monkeypatch.setattr(transformer, "MODEL", "dinov2_2x16x2")
    # torch.compile takes minutes, and runs the same code.
    runners = [build() for name, build in make_race().entrants.items() if "compile" not in name]
    first, *others = (runner.run(0) for runner in runners)
    assert others
    for output in others:
        np.testing.assert_allclose(output, first, rtol=1e-4, atol=1e-5)


def test_the_command_prints_and_writes_its_results(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(command, "_METRIC_ROWS", 100)
    command.main([f"--output={tmp_path / 'speed.json'}", "--races", "ece", "auroc"])
    results = json.loads((tmp_path / "speed.json").read_text())
    assert list(results["races"]["auroc"]["entrants"]) == ["uqjax", "torchmetrics"]
    assert "ECE of 100 rows" in capsys.readouterr().out
