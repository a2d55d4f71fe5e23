"""Saves named arrays atomically as one Orbax checkpoint. Only this module knows Orbax.

One host writes them, so they open on any number and kind of devices.
"""

import hashlib
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax import checkpoint as ocp_v0
from orbax.checkpoint import v1 as ocp

from uqjax.errors import InputError
from uqjax.storage import buckets

_CHECKSUM = "checksum"


class DamagedError(InputError):
    """A checkpoint was reached, but its content cannot be read."""


def save_arrays(path: Path, arrays: dict[str, Any]) -> None:
    def remove_unfinished() -> None:
        for leftover in path.parent.glob("*.orbax-checkpoint-tmp*"):
            buckets.remove_tree(leftover)

    arrays = jax.device_get(arrays)
    arrays |= {_CHECKSUM: _checksum(arrays)}
    remove_unfinished()
    buckets.remove_tree(path)  # Only an unreadable checkpoint can be in the way.
    try:
        with buckets.staged(path) as local:
            (ocp.save if jax.process_count() == 1 else _save_from_one_process)(local, arrays)
    except Exception as error:  # Orbax and TensorStore raise many kinds.
        remove_unfinished()
        is_full = "No space left" in str(error) or "quota" in str(error).lower()
        cause = "the disk is full" if is_full else str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"{path} cannot be written: {cause}. Earlier checkpoints are whole, so mend that and "
            "repeat the command to resume."
        ) from error


def load_arrays(path: Path) -> dict[str, Any]:
    context = ocp.Context()
    if jax.process_count() > 1:
        for name, value in _one_process_options().items():
            setattr(context.multiprocessing, name, value)
    with tempfile.TemporaryDirectory() as scratch, context:
        local = buckets.download(path, Path(scratch, "copy")) if buckets.is_remote(path) else path
        try:
            arrays = dict(ocp.load(local.resolve()))
        except Exception as error:
            raise DamagedError(
                f"{path} is damaged or incomplete ({type(error).__name__}). Restore it from a "
                "copy, or train again in another workdir."
            ) from error
    stored = arrays.pop(_CHECKSUM, None)  # Format version 1 has none.
    if stored is not None and not np.array_equal(stored, _checksum(arrays)):
        raise DamagedError(f"{path} is damaged: its checksum is wrong. Restore it from a copy.")
    return arrays


def _checksum(arrays: dict[str, Any]) -> np.ndarray:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode())
        digest.update(np.asarray(arrays[name]).tobytes())
    return np.frombuffer(digest.digest(), np.uint8)


def _save_from_one_process(path: Path, arrays: dict[str, Any]) -> None:
    """Writes the layout of `ocp.save`, which would wait for the other processes to call it."""
    options = ocp_v0.options.MultiprocessingOptions(**_one_process_options())
    handler = ocp_v0.CompositeCheckpointHandler(
        state=ocp_v0.PyTreeCheckpointHandler(multiprocessing_options=options),
        composite_options=ocp_v0.CompositeOptions(multiprocessing_options=options),
    )
    with ocp_v0.Checkpointer(handler, multiprocessing_options=options) as checkpointer:
        checkpointer.save(path, ocp_v0.args.Composite(state=ocp_v0.args.PyTreeSave(arrays)))


def _one_process_options() -> dict[str, Any]:
    """Returns the options under which Orbax waits for no other process."""
    index = jax.process_index()
    return {
        "primary_host": index,
        "active_processes": {index},
        "barrier_sync_key_prefix": f"process_{index}",
    }
