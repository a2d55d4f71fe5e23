"""Run directories: `uqjax.load`, `uqjax.save`, and claiming one to write to."""

import contextlib
import dataclasses
import itertools
import json
import os
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax

from uqjax.core.spec import Spec
from uqjax.data.dataset import fingerprint
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.machine import hosts
from uqjax.methods.registry import package_of
from uqjax.models.own import ON_A_TRUNK, OwnArchitecture
from uqjax.runs import checkpoints
from uqjax.runs.calibration_files import with_stored_calibration, write_decisions, write_known
from uqjax.runs.config import is_run, read_config, write_config
from uqjax.runs.journal import read_history, write_history
from uqjax.runs.rows import with_stored_rows, write_rows
from uqjax.storage import buckets
from uqjax.storage.files import PARTIAL
from uqjax.storage.lock import LOCK, only_writer
from uqjax.training.checks import check_same_job

_NUMBER = r"-?(0|[1-9]\d*)(\.\d+)?(e[+-]\d+)?"


def load(workdir: str | os.PathLike[str], network: Any = None, *, trunk: Any = None) -> Ensemble:
    """Opens a finished run directory, on any devices. Nothing is unpickled or imported from it.

    Args:
        workdir: What `fit`, `save` or `uqjax train` wrote.
        network: For a run of your own modules, those modules again, as `fit` got them.
        trunk: Likewise, the `trunk` that `fit` got.
    """
    own = None if network is None else OwnArchitecture.of(network, trunk)
    return load_with(buckets.as_path(workdir), own)


def load_with(workdir: Path, own: OwnArchitecture | None) -> Ensemble:
    spec = with_stored_rows(with_modules(read_config(workdir), own), workdir)
    if not checkpoints.is_finished(workdir):
        raise InputError(
            f"The run in {workdir} has not finished. Repeat its train command or its call of fit, "
            "with this workdir, to resume it."
        )
    return load_finished(workdir, spec)


def load_finished(workdir: Path, spec: Spec) -> Ensemble:
    """Reads the weights, the history and the calibration of a finished run."""
    spec = spec.with_provenance(history=read_history(workdir))
    return with_stored_calibration(checkpoints.load_model(workdir, spec), workdir)


def store_finished(workdir: Path, ensemble: Ensemble) -> None:
    """Writes a model and its calibration. The weights come last, as they mark a run finished."""
    write_known(workdir, ensemble)
    write_decisions(workdir, ensemble)
    checkpoints.save_model(workdir, ensemble)


def with_modules(spec: Spec, own: OwnArchitecture | None) -> Spec:
    """Puts the user's modules back into a stored spec, which has only their names."""
    stored, workdir = spec.architecture, spec.provenance.workdir
    if not isinstance(stored, OwnArchitecture):
        if own:
            raise InputError(f"{workdir} is a run of {stored}, not of {own}.")
        return spec
    if not own:
        raise InputError(
            f"{workdir} is a run of {stored}, and a run stores no code. "
            "Give them again in Python, as the network of uqjax.load or uqjax.fit."
        )
    if stored.description != own.description:
        message = f"{workdir} is a run of {stored}, and you gave {own}."
        if stored.description.endswith(ON_A_TRUNK) != own.has_trunk:
            raise InputError(f"{message} Give the same network and trunk as in training.")
        warnings.warn(f"{message} They must compute the same.", stacklevel=2)
    return dataclasses.replace(spec, architecture=own)


def save(ensemble: Ensemble, workdir: str | os.PathLike[str]) -> None:
    """Stores an ensemble as a finished run, which `load` and every command open.

    Stored weights are never replaced, so `workdir` must be new, empty, or a run of the same model.
    Such a run gets the decisions that the ensemble has now.
    """
    if not isinstance(ensemble, Ensemble):
        raise InputError(f"save takes an ensemble and then a path, not {type(ensemble).__name__}.")
    ensemble.spec.check_has_provenance()
    path, weights = buckets.as_path(workdir), jax.tree.leaves(ensemble.weights)

    def write() -> None:
        with claimed(path, ensemble.spec):
            if checkpoints.is_finished(path):
                stored = jax.tree.leaves(checkpoints.load_model(path, ensemble.spec))
                if fingerprint(stored) != fingerprint(weights):
                    raise InputError(f"{path} holds another model. Choose a new or empty workdir.")
                write_decisions(path, ensemble)
            elif checkpoints.saved_steps(path):
                raise InputError(f"{path} holds an unfinished run. Choose a new or empty workdir.")
            else:
                write_history(path, ensemble.history)
                store_finished(path, ensemble)

    hosts.from_leader(write)


@contextlib.contextmanager
def claimed(workdir: Path, spec: Spec) -> Iterator[Callable[[], None]]:
    """Locks `workdir` for this job, and yields a function that checks the lock is still held.

    The directory must be new, empty, or a run of the same job.
    """
    package_of(type(spec.method))  # An unregistered method is refused before anything is made.
    if is_run(workdir):  # This comes first, because in a bucket the lock would stop a running job.
        check_same_job(read_config(workdir), spec)
    elif workdir.is_file() or any(not p.name.endswith((LOCK, PARTIAL)) for p in workdir.glob("*")):
        remedy = "Add --seeds" if any(workdir.glob("seed-*")) else "Choose a new or empty workdir"
        raise InputError(f"{workdir} exists and is not a run. {remedy}.")
    buckets.make_folder(workdir)
    with only_writer(workdir) as check_lock:
        if not is_run(workdir):
            write_config(workdir, spec)
        check_same_job(read_config(workdir), spec)
        if not checkpoints.is_finished(workdir):
            write_rows(workdir, spec)
        yield check_lock


def fresh_workdir(label: str) -> Path:
    """Makes `runs/LABEL-1`, or the first such directory that does not exist."""
    if jax.process_count() > 1:
        raise InputError("Several hosts need a workdir that all can read, such as gs://BUCKET/RUN.")
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (path := Path("runs", f"{label}-{number}")).mkdir(parents=True)
            break
    return path


def runs_in(folder: Path | None, setting: str, *others: str) -> dict[float, Path]:
    """Returns the runs `SETTING-VALUE` by value. Refuses any other entry but `others`."""
    if folder is None:
        return {}

    def names() -> list[str]:
        paths = [path for path in folder.glob("[!.]*") if not path.name.startswith(others)]
        if folder.is_file() or not all(
            re.fullmatch(rf"{setting}-{_NUMBER}", p.name) for p in paths
        ):
            raise InputError(
                f"{folder} exists and does not hold one run for each {setting}. Choose a new or "
                "empty workdir."
            )
        return [path.name for path in paths if is_run(path)]

    found = hosts.from_leader(names)
    return dict(sorted((json.loads(name[len(setting) + 1 :]), folder / name) for name in found))
