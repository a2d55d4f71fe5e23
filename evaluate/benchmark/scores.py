"""ECE and AUROC, against torchmetrics."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from torchmetrics.functional import classification

from evaluate.benchmark.pytorch import DEVICE
from evaluate.benchmark.race import Race, Runner, compiled_bytes
from uqjax import metrics

_CLASSES = 10


def ece(rows: int) -> Race:
    random = np.random.default_rng(0)
    probs = random.dirichlet([0.3] * _CLASSES, rows).astype(np.float32)
    labels = random.integers(_CLASSES, size=rows)

    def theirs(probs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return classification.multiclass_calibration_error(
            probs, labels, _CLASSES, validate_args=False
        )

    return _race("ECE", metrics.expected_calibration_error, theirs, probs, labels)


def auroc(rows: int) -> Race:
    random = np.random.default_rng(0)
    scores = random.random(rows, np.float32)
    labels = (random.random(rows) < scores).astype(int)

    def theirs(scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return classification.binary_auroc(scores, labels, validate_args=False)

    return _race("AUROC", metrics.auroc, theirs, scores, labels)


def _race(
    name: str, ours: Callable[..., Any], theirs: Callable[..., Any], *arrays: np.ndarray
) -> Race:
    def in_jax() -> Runner:
        arguments = jax.device_put(arrays)
        program = jax.jit(ours).lower(*arguments).compile()
        return Runner(lambda turn: float(program(*arguments)), compiled_bytes(program))

    def in_torch() -> Runner:
        arguments = [torch.tensor(array, device=DEVICE) for array in arrays]
        return Runner(lambda turn: float(theirs(*arguments)))

    rows = len(arrays[0])
    entrants = {"uqjax": in_jax, "torchmetrics": in_torch}
    return Race(f"{name} of {rows:,} rows", entrants, "float32", rows)
