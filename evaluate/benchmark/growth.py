"""How the time of the CRPS and of a whole report grows with ten times the rows, or the passes.

Each figure is the least of a few repeats, after a first call that compiles.
"""

import functools
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import uqjax
from uqjax import metrics
from uqjax.storage.formatting import table

ROWS, PASSES, CLASSES = 2000, 50, 100
_REPEATS = 3


def _gaussians(passes: int, rows: int, variance: float = 1) -> dict[str, Any]:
    centre, noise, log_variance = np.random.default_rng(0).standard_normal(
        (3, passes, rows, 1), "f"
    )
    return {
        "mean": centre[0] + noise / 2,
        "variance": variance * np.exp(log_variance / 3),
        "targets": centre[0] + centre[1],
    }


def _crps(passes: int, rows: int, variance: float = 1) -> Callable[[], Any]:
    mean, variances, targets = _gaussians(passes, rows, variance).values()
    return lambda: float(metrics.mixture_crps(metrics.Gaussian(mean, variances), targets))


def _regression(passes: int, rows: int) -> Callable[[], Any]:
    return functools.partial(uqjax.score, _gaussians(passes, rows))


def _classification(passes: int, rows: int) -> Callable[[], Any]:
    random = np.random.default_rng(0)
    logits = random.standard_normal((passes, rows, CLASSES), np.float32)
    logits += 3 * random.standard_normal((rows, CLASSES), np.float32)
    arrays = {"logits": logits, "labels": logits[0].argmax(axis=1)}
    return functools.partial(uqjax.score, arrays | {"ood_logits": logits[:, : rows // 4] / 2})


_WORK: dict[str, Callable[[int, int], Callable[[], Any]]] = {
    "CRPS": _crps,
    "CRPS of very narrow components": functools.partial(_crps, variance=1e-10),
    "regression report": _regression,
    "classification report": _classification,
}


def measure(passes: int = PASSES, rows: int = ROWS) -> dict[str, Any]:
    """Returns the seconds of each work at its base size, and at ten times the rows or passes."""
    sizes = {"base": (passes, rows), "rows": (passes, 10 * rows), "passes": (10 * passes, rows)}

    def seconds(work: Callable[[], Any]) -> float:
        work()
        return min(timeit.repeat(work, number=1, repeat=_REPEATS))

    times = {
        name: {kind: seconds(prepare(*size)) for kind, size in sizes.items()}
        for name, prepare in _WORK.items()
    }
    return {"passes": passes, "rows": rows, "seconds": times}


def as_text(found: dict[str, Any]) -> str:
    rows = [["", "ms", "at 10x the rows", "at 10x the passes"]]
    for name, seconds in found["seconds"].items():
        ratios = (f"{seconds[kind] / seconds['base']:.1f}x" for kind in ("rows", "passes"))
        rows.append([name, f"{1000 * seconds['base']:,.1f}", *ratios])
    return f"Time for {found['passes']} passes over {found['rows']:,} rows\n{table(rows)}"


if __name__ == "__main__":
    print(as_text(measure()))
