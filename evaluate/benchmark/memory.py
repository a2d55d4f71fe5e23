"""The temporary memory of each metric on a language model's logits, beside optax's loss.

The figures are XLA's own, from compiling alone. Nothing runs, so no array of that size is made.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from uqjax import metrics
from uqjax.storage.formatting import table

ROWS, CLASSES = 8192, 32_000
_METRICS: dict[str, Callable[..., Any]] = {
    "nll": metrics.nll,
    "expected_calibration_error": metrics.expected_calibration_error,
    "brier_score": metrics.brier_score,
    "entropy": lambda logits, labels, **options: metrics.entropy(logits, **options),
    "ClassificationTotals": lambda *data, **options: metrics.ClassificationTotals.empty().update(
        *data, **options
    ),
}


def measure() -> dict[str, dict[str, int]]:
    """Returns the bytes of optax and of each metric, without a mask and with one."""
    logits = jax.ShapeDtypeStruct((ROWS, CLASSES), jnp.bfloat16)
    labels, mask = (jax.ShapeDtypeStruct((ROWS,), kind) for kind in (jnp.int32, bool))

    def of_optax(logits: Any, labels: Any, from_logits: bool, where: Any) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(where=where)

    def temporary_bytes(metric: Callable[..., Any], where: Any) -> int:
        program = jax.jit(lambda *data, where: metric(*data, from_logits=True, where=where))
        analysis: Any = program.lower(logits, labels, where=where).compile().memory_analysis()
        return int(analysis.temp_size_in_bytes)

    return {
        name: {"plain": temporary_bytes(metric, None), "masked": temporary_bytes(metric, mask)}
        for name, metric in ({"optax": of_optax} | _METRICS).items()
    }


def as_text(found: dict[str, dict[str, int]]) -> str:
    rows = [["", "MB", "over optax", "MB with a mask", "over optax"]]
    for name, sizes in found.items():
        # On an accelerator, optax may need no temporary memory at all.
        pairs = ((size / 1e6, size / max(found["optax"][kind], 1)) for kind, size in sizes.items())
        rows.append(
            [name, *(cell for mb, ratio in pairs for cell in (f"{mb:,.0f}", f"{ratio:.2f}x"))]
        )
    return f"Temporary memory for bfloat16 logits [{ROWS}, {CLASSES}]\n{table(rows)}"


if __name__ == "__main__":
    print(as_text(measure()))
