"""Models and training states on disk. The only module that knows Orbax.

Arrays are stored from one host, so a run opens on any number and kind of devices.
"""

import contextlib
import json
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from orbax import checkpoint as ocp_v0
from orbax.checkpoint import v1 as ocp

from uqjax.core.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.storage import buckets
from uqjax.training.loop import State
from uqjax.training.plan import Plan

MODEL, CHECKPOINTS = "model", "checkpoints"
_CHECKPOINTS_KEPT = 2
_WHOLE = "commit_success.txt"


class _DamagedError(InputError):
    """What is stored cannot be read, as opposed to not being reached."""


def is_finished(workdir: Path) -> bool:
    return _is_whole(workdir / MODEL)


def save_model(workdir: Path, ensemble: Ensemble) -> None:
    _save(workdir / MODEL, _arrays_of(ensemble))
    remove_checkpoints(workdir)


def remove_checkpoints(workdir: Path) -> None:
    buckets.remove_tree(workdir / CHECKPOINTS)


def load_model(workdir: Path, plan: Plan) -> Ensemble:
    return _ensemble_of(_load(workdir / MODEL), plan, workdir / MODEL)


def save_state(workdir: Path, state: State) -> None:
    arrays = _arrays_of(state.ensemble)
    arrays |= {f"learners.{i}": leaf for i, leaf in enumerate(state.learners)}
    # Inside the checkpoint, the history can neither lag behind it nor run ahead.
    arrays["history"] = np.frombuffer(json.dumps(state.history).encode(), np.uint8)
    _save(workdir / CHECKPOINTS / str(state.step), arrays)
    steps = saved_steps(workdir)
    # A later one is there only if it was damaged, and passed over.
    for step in set(steps) - set([s for s in steps if s <= state.step][:_CHECKPOINTS_KEPT]):
        buckets.remove_tree(workdir / CHECKPOINTS / str(step))


def load_state(workdir: Path, plan: Plan, steps: list[int]) -> State | None:
    """The first of `steps` that can be read, or None if there is none."""
    for step in steps:
        path = workdir / CHECKPOINTS / str(step)
        try:
            arrays = _load(path)
        except _DamagedError:
            if step == steps[-1]:
                raise
            warnings.warn(f"{path} is damaged; going back to the one before it.", stacklevel=2)
            continue
        count = sum(name.startswith("learners.") for name in arrays)
        learners = tuple(arrays[f"learners.{i}"] for i in range(count))
        history = tuple(json.loads(arrays["history"].tobytes()))
        return State(step, _ensemble_of(arrays, plan, path), learners, history)
    return None


def saved_steps(workdir: Path) -> list[int]:
    """Latest first."""
    paths = (workdir / CHECKPOINTS).glob("*")
    return sorted((int(p.name) for p in paths if p.name.isdecimal() and _is_whole(p)), reverse=True)


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Where a library that needs a file system should write the folder `path`."""
    if not buckets.is_remote(path):
        yield path.resolve()
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield (local := Path(scratch, path.name))
        buckets.upload(local, path, last=_WHOLE)


def _is_whole(path: Path) -> bool:
    # On a disk, Orbax writes under another name and renames.
    return (path / _WHOLE).exists() if buckets.is_remote(path) else path.is_dir()


def _arrays_of(ensemble: Ensemble) -> dict[str, Any]:
    return flatten_dict({"trunk": ensemble.trunk, "heads": ensemble.heads}, sep=".")


def _ensemble_of(arrays: dict[str, Any], plan: Plan, path: Path) -> Ensemble:
    members = [plan.variable_shapes()] * plan.method.num_members
    for name, leaf in _arrays_of(jax.eval_shape(plan.assemble, members)).items():
        if name not in arrays or arrays[name].shape != leaf.shape:
            raise InputError(
                f"{path} does not fit the run's config.json at {name}. Restore both from one run."
            )
    nested = unflatten_dict(arrays, sep=".")
    return jax.device_put(plan.ensemble(nested.get("trunk", {}), nested["heads"]))


def _save(path: Path, arrays: dict[str, Any]) -> None:
    def remove_unfinished() -> None:
        for leftover in path.parent.glob("*.orbax-checkpoint-tmp*"):
            buckets.remove_tree(leftover)

    arrays = jax.device_get(arrays)
    remove_unfinished()
    buckets.remove_tree(path)  # Only an unreadable one can be in the way.
    try:
        with staged(path) as local:
            (ocp.save if jax.process_count() == 1 else _save_alone)(local, arrays)
            if buckets.is_remote(path):  # Not every version of Orbax writes it on a disk.
                (local / _WHOLE).touch()
    except Exception as error:  # Orbax and TensorStore raise many kinds.
        remove_unfinished()
        is_full = "No space left" in str(error) or "quota" in str(error).lower()
        cause = "the disk is full" if is_full else str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"{path} cannot be written: {cause}. Earlier checkpoints are whole, so mend that and "
            "repeat the command to resume."
        ) from error


def _load(path: Path) -> dict[str, Any]:
    context = ocp.Context()
    for name, value in _alone().items() if jax.process_count() > 1 else ():
        setattr(context.multiprocessing, name, value)
    with tempfile.TemporaryDirectory() as scratch, context:
        local = buckets.download(path, Path(scratch)) if buckets.is_remote(path) else path
        try:
            return dict(ocp.load(local.resolve()))
        except Exception as error:
            raise _DamagedError(
                f"{path} is damaged or incomplete ({type(error).__name__}). Restore it from a "
                "copy, or train again in another workdir."
            ) from error


def _save_alone(path: Path, arrays: dict[str, Any]) -> None:
    """The same layout as `ocp.save`, which always waits for the other processes to call it."""
    options = ocp_v0.options.MultiprocessingOptions(**_alone())
    handler = ocp_v0.CompositeCheckpointHandler(
        state=ocp_v0.PyTreeCheckpointHandler(multiprocessing_options=options),
        composite_options=ocp_v0.CompositeOptions(multiprocessing_options=options),
    )
    with ocp_v0.Checkpointer(handler, multiprocessing_options=options) as checkpointer:
        checkpointer.save(path, ocp_v0.args.Composite(state=ocp_v0.args.PyTreeSave(arrays)))


def _alone() -> dict[str, Any]:
    """Options under which Orbax waits for no other process."""
    index = jax.process_index()
    return {
        "primary_host": index,
        "active_processes": {index},
        "barrier_sync_key_prefix": f"process_{index}",
    }
