"""Writes a JAX function as `jax.export` serialises it, and runs such a file."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from uqjax.exporting.limits import check_size
from uqjax.storage.files import to_json

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
# What a reader must have, for the metadata. This window is the one that JAX promises.
NEEDS = {
    "jax": {
        "written_by": jax.__version__,
        "read_by": "versions up to 6 months newer, or 3 weeks older",
    }
}
_TRACEBACKS = "jax_traceback_in_locations_limit"
_ENDING = b'"producer": "uqjax"}\n'


def serialise(function: Callable[..., Any], batch: Any, metadata: dict[str, Any]) -> bytes:
    # The file is for other people, so it does not name the author's source files.
    limit = getattr(jax.config, _TRACEBACKS)
    jax.config.update(_TRACEBACKS, 0)
    try:
        exported = jax.export.export(jax.jit(function), platforms=PLATFORMS)(batch)
    finally:
        jax.config.update(_TRACEBACKS, limit)
    check_size(len(exported.mlir_module_serialized))
    # The format has no place for metadata, and its reader ignores whatever follows the program.
    return b"".join([exported.serialize(), f"\n{to_json(metadata)}\n".encode()])


def load(content: bytes) -> Callable[[np.ndarray], Sequence[Any]]:
    return jax.export.deserialize(bytearray(content)).call


def is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - len(_ENDING)))
        return file.read() == _ENDING
