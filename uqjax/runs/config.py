"""`config.json`: all that is needed to rebuild a run's model, and to know the same job again."""

import dataclasses
import importlib.metadata
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax

from uqjax.core.tasks import TASKS
from uqjax.data.dataset import fingerprint
from uqjax.data.reading import INCIDENTAL, Reading
from uqjax.data.scaling import Scaling
from uqjax.errors import InputError
from uqjax.methods.table import method_named
from uqjax.models.architecture import Architecture
from uqjax.storage.files import write_json
from uqjax.training.job import Job
from uqjax.training.plan import Plan
from uqjax.training.recipe import Recipe

FORMAT_VERSION = 1
CONFIG = "config.json"
_PACKAGES = ("uqjax", "jax", "flax", "optax", "orbax-checkpoint", "numpy")


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where some arrays came from. They may move; only their content identifies them."""

    source: str
    sha256: str


@dataclasses.dataclass(frozen=True)
class Config:
    """`earlier_classes` are those that the runs behind `init` were trained on, besides its own."""

    plan: Plan
    seed: int
    dataset: Origin
    init: Origin | None
    reading: Reading
    earlier_classes: tuple[str, ...]


def config_of(
    job: Job, seed: int, init_source: str | None, init_classes: Iterable[str] = ()
) -> Config:
    init = None
    if init_source is not None:
        init = Origin(init_source, fingerprint(jax.tree.leaves((job.inherited, job.body))))
    earlier = tuple(sorted(set(init_classes) - set(job.data.classes or ())))
    return Config(
        job.plan, seed, Origin(job.data.name, job.data.sha256), init, job.data.reading, earlier
    )


def write_config(workdir: Path, config: Config) -> None:
    plan = config.plan
    write_json(
        workdir / CONFIG,
        {
            "format_version": FORMAT_VERSION,
            "method": {"name": plan.method.name} | dataclasses.asdict(plan.method),
            "architecture": dataclasses.asdict(plan.architecture),
            "training": dataclasses.asdict(plan.recipe),
            "task": {"name": plan.task.name} | dataclasses.asdict(plan.task),
            "inputs": dataclasses.asdict(plan.scaling),
            "kept_members": plan.kept_members,
            "seed": config.seed,
            "dataset": dataclasses.asdict(config.dataset),
            "reading": dataclasses.asdict(config.reading),
            "init": config.init and dataclasses.asdict(config.init),
            "earlier_classes": config.earlier_classes,
            "versions": {package: _version(package) for package in _PACKAGES},
        },
    )


def is_run(workdir: Path) -> bool:
    return (workdir / CONFIG).is_file()


def read_config(workdir: Path) -> Config:
    path = workdir / CONFIG
    if not is_run(workdir):
        raise InputError(f"{workdir} is not a run: it has no {CONFIG}. Give the workdir of one.")
    try:
        stored = json.loads(path.read_bytes(), object_hook=_with_tuples)
        if (version := stored["format_version"]) <= FORMAT_VERSION:
            return _parse(stored)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(
            f"{path} is damaged or is not a uqjax run's ({type(error).__name__}: {error}). "
            "Restore it, or use another workdir."
        ) from error
    raise InputError(
        f"{workdir} has format version {version}, and this uqjax reads up to {FORMAT_VERSION}. "
        "Upgrade uqjax."
    )


def differences(stored: Config, asked: Config) -> list[str]:
    """The settings that differ, under the names of their flags."""
    old, new = settings_of(stored), settings_of(asked)
    if stored.dataset.sha256 != asked.dataset.sha256:
        # These follow from the data, so they would only bury the cause.
        old = {
            name: old[name]
            for name in old
            if name not in ("class_names", "input_mean", "input_std")
        }
    found = [
        f"{name} is {value} there and {new[name]} here"
        for name, value in old.items()
        if new.get(name, value) != value
    ]
    for name in ("dataset", "init"):
        there, here = getattr(stored, name), getattr(asked, name)
        if (there and there.sha256) != (here and here.sha256):
            sources = [origin.source if origin else "none" for origin in (there, here)]
            if sources[0] == sources[1]:
                found.append(f"the content of {name} {sources[0]} has changed")
            else:
                found.append(f"{name} is {sources[0]} there and {sources[1]} here")
    return found


def settings_of(config: Config) -> dict[str, Any]:
    plan = config.plan
    return (
        {"method": plan.method.name}
        | dataclasses.asdict(plan.method)
        | dataclasses.asdict(plan.architecture)
        | dataclasses.asdict(plan.recipe)
        | {
            name: v
            for name, v in dataclasses.asdict(config.reading).items()
            if name not in INCIDENTAL
        }
        | {"task": plan.task.name, "class_names": plan.task.classes, "seed": config.seed}
        | {"input_mean": plan.scaling.mean, "input_std": plan.scaling.std}
    )


def _parse(stored: dict[str, Any]) -> Config:
    method, task = stored["method"], stored["task"]
    if method["name"] == "mcsd":
        method.setdefault("stratified", False)  # A run without the setting draws independently.
    plan = Plan(
        method_named(method.pop("name"))(**method),
        Architecture(**stored["architecture"]),
        Recipe(**stored["training"]),
        TASKS[task.pop("name")](**task),
        Scaling(**stored["inputs"]),
        stored["kept_members"],
    )
    init = stored["init"] and Origin(**stored["init"])
    reading = Reading(**stored.get("reading", {}))
    return Config(
        plan,
        stored["seed"],
        Origin(**stored["dataset"]),
        init,
        reading,
        stored.get("earlier_classes", ()),
    )


def _with_tuples(entries: dict[str, Any]) -> dict[str, Any]:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return {key: frozen(value) for key, value in entries.items()}


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:  # A clone that was never installed.
        return None
