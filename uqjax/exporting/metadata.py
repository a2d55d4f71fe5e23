"""What the caller of an exported model must know: how to make its inputs, and read its outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import uqjax
from uqjax.core.spec import Spec


def describe(
    spec: Spec, outputs: Sequence[str], sampling: Mapping[str, Any], fitted: Mapping[str, Any]
) -> dict[str, Any]:
    return {
        "task": spec.task.name,
        "method": spec.method.name,
        "model": spec.architecture.model,
        "inputs": spec.kind.metadata(spec.scaling),
        "outputs": list(outputs),
        "classes": spec.task.classes and list(spec.task.classes),
        "target": spec.scaling.target,
        "sampling": dict(sampling),
        "decisions": dict(fitted),
        "version": uqjax.__version__,
        "producer": "uqjax",  # Keep it last: `stablehlo_file.is_ours` reads the file's end.
    }
