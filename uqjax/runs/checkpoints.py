"""A run's finished model and its training states, as flat arrays under dotted names."""

import json
import warnings
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from uqjax.core.members import Members
from uqjax.core.spec import Spec
from uqjax.errors import InputError
from uqjax.storage import buckets
from uqjax.storage.arrays import DamagedError, load_arrays, save_arrays
from uqjax.training.loop import State

MODEL, CHECKPOINTS = "model", "checkpoints"
_CHECKPOINTS_KEPT = 2


def is_finished(workdir: Path) -> bool:
    return buckets.is_whole(workdir / MODEL)


def save_model(workdir: Path, ensemble: Members) -> None:
    save_arrays(workdir / MODEL, _arrays_of(ensemble))
    buckets.remove_tree(workdir / CHECKPOINTS)


def load_model(workdir: Path, spec: Spec) -> Members:
    return _members_of(load_arrays(workdir / MODEL), spec, workdir / MODEL)


def save_state(workdir: Path, state: State) -> None:
    arrays = _arrays_of(state.ensemble)
    arrays |= {f"learners.{i}": leaf for i, leaf in enumerate(state.learners)}
    # Inside the checkpoint, the history can neither lag behind it nor run ahead.
    arrays["history"] = np.frombuffer(json.dumps(state.history).encode(), np.uint8)
    save_arrays(workdir / CHECKPOINTS / str(state.step), arrays)
    steps = saved_steps(workdir)
    # A checkpoint after this step must be a damaged one that resuming skipped, so it goes too.
    kept = [step for step in steps if step <= state.step][:_CHECKPOINTS_KEPT]
    for step in set(steps) - set(kept):
        buckets.remove_tree(workdir / CHECKPOINTS / str(step))


def load_state(workdir: Path, spec: Spec, steps: list[int]) -> State | None:
    """Loads the first of `steps` that can be read."""
    for step in steps:
        try:
            arrays = load_arrays(path := workdir / CHECKPOINTS / str(step))
        except DamagedError:
            if step == steps[-1]:
                raise
            warnings.warn(f"{path} is damaged; going back to the one before it.", stacklevel=2)
            continue
        count = sum(name.startswith("learners.") for name in arrays)
        learners = tuple(arrays.pop(f"learners.{i}") for i in range(count))
        history = tuple(json.loads(arrays.pop("history").tobytes()))
        return State(step, _members_of(arrays, spec, path), learners, history)
    return None


def saved_steps(workdir: Path) -> list[int]:
    """Lists the steps that have a whole checkpoint, the latest first."""
    paths = (p for p in (workdir / CHECKPOINTS).glob("*") if p.name.isdecimal())
    return sorted((int(path.name) for path in paths if buckets.is_whole(path)), reverse=True)


def _arrays_of(ensemble: Members) -> dict[str, Any]:
    return {_dotted_name(path): leaf for path, leaf in jax.tree.leaves_with_path(ensemble.weights)}


def _dotted_name(path: Any) -> str:
    """Joins a leaf's keys with dots. An integer key, as NNX has them, gets the prefix #."""
    parts = []
    for entry in path:
        text = quote(jax.tree_util.keystr((entry,), simple=True), safe="").replace(".", "%2E")
        parts.append(f"#{text}" if isinstance(getattr(entry, "key", None), int) else text)
    return ".".join(parts)


def _members_of(arrays: dict[str, Any], spec: Spec, path: Path) -> Members:
    def mismatch(name: str) -> InputError:
        if spec.architecture.traits.needs_code:
            return InputError(f"{path} does not fit {spec.architecture} at {name}. Give the run's.")
        return InputError(
            f"{path} does not fit the run's config.json at {name}. Restore both from one run."
        )

    def stored(keys: Any, leaf: jax.ShapeDtypeStruct) -> Any:
        if getattr(array := arrays.pop(_dotted_name(keys), None), "shape", None) != leaf.shape:
            raise mismatch(_dotted_name(keys))
        return array

    ensemble = jax.tree.map_with_path(stored, Members.of_shapes(spec))
    # Only the method's `after_training` can have added the arrays that remain.
    heads = flatten_dict(ensemble.heads, keep_empty_nodes=True)
    for name, array in arrays.items():
        part, *keys = (int(k[1:]) if k.startswith("#") else unquote(k) for k in name.split("."))
        if part != "heads" or not spec.method.overrides("after_training"):
            raise mismatch(name)
        heads[tuple(keys)] = array
    return jax.device_put(ensemble.replace(heads=unflatten_dict(heads)))
