"""`config.json`: a run's `Spec`. It holds names and numbers, and never code to import."""

import importlib.metadata
import json
from pathlib import Path
from typing import Any

from uqjax.core.provenance import Origin, Provenance
from uqjax.core.spec import Spec
from uqjax.data.options import DataOptions
from uqjax.errors import InputError
from uqjax.inputs import KINDS
from uqjax.methods.registry import package_of, stored_method
from uqjax.models.architecture import Architecture
from uqjax.models.own import OWN, OwnArchitecture
from uqjax.options import Custom, values_of
from uqjax.runs.migrations import FORMAT_VERSION, migrated
from uqjax.settings import Training
from uqjax.storage.buckets import absolute
from uqjax.storage.files import read_file, write_json, write_text
from uqjax.tasks import TASKS

CONFIG = "config.json"
_PACKAGES = ("uqjax", "jax", "flax", "optax", "orbax-checkpoint", "numpy")
_CUSTOM = "custom"


def is_run(workdir: Path) -> bool:
    return (workdir / CONFIG).is_file()


def write_config(workdir: Path, spec: Spec) -> None:
    provenance, (inputs, files) = spec.provenance, spec.scaling.as_stored()
    for name, text in files.items():
        write_text(workdir / name, text)
    config = {
        "format_version": FORMAT_VERSION,
        "method": {"name": spec.method.name} | values_of(spec.method),
        "method_package": package_of(type(spec.method)),
        "architecture": spec.architecture.as_stored(),
        "training": values_of(spec.training) | dict.fromkeys(spec.training.custom, _CUSTOM),
        "task": {"name": spec.task.name} | values_of(spec.task),
        "inputs": inputs,
        "kept_members": spec.kept_members,
        "seed": provenance.seed,
        "dataset": values_of(provenance.dataset),
        "reading": values_of(provenance.reading),
        "init": provenance.init and values_of(provenance.init),
        "init_outputs": provenance.init_outputs,
        "from_outside": provenance.from_outside,
        "earlier_classes": provenance.earlier_classes,
        "earlier_epochs": provenance.earlier_epochs,
        "preset": provenance.preset,
        "measured": provenance.measured,
        "sampling": provenance.sampling,
        "versions": {package: _version(package) for package in _PACKAGES},
    }
    write_json(workdir / CONFIG, config)


def read_config(workdir: Path) -> Spec:
    path = workdir / CONFIG
    if not is_run(workdir):
        nested = sorted(workdir.glob(f"*/{CONFIG}"))
        example = f", such as {nested[0].parent}" if nested else ""
        raise InputError(
            f"{workdir} is not a run: it has no {CONFIG}. Give the workdir of one{example}."
        )
    try:
        stored = json.loads(path.read_bytes(), object_hook=_with_tuples)
        if (version := stored["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"It has format version {version}, and this uqjax reads up to {FORMAT_VERSION}. "
                "Upgrade uqjax."
            )
        return _parse(migrated(stored), workdir)
    except InputError as error:
        raise InputError(f"{path} cannot be used. {error}") from error
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(
            f"{path} is damaged or is not a uqjax run's ({type(error).__name__}: {error}). "
            "Restore it, or use another workdir."
        ) from error


def upgrade_config(workdir: Path) -> None:
    """Upgrades a config of format 1 in place. Older code would misapply today's decisions."""
    stored = json.loads((workdir / CONFIG).read_bytes())
    if stored["format_version"] == 1:
        write_json(workdir / CONFIG, migrated(stored))


def _parse(stored: dict[str, Any], workdir: Path) -> Spec:
    method, task, network = stored["method"], stored["task"], stored["architecture"]
    provenance = Provenance(
        seed=stored["seed"],
        dataset=Origin(**stored["dataset"]),
        init=stored["init"] and Origin(**stored["init"]),
        init_outputs=stored["init_outputs"],
        from_outside=stored["from_outside"],
        reading=DataOptions(**stored["reading"]),
        earlier_classes=stored["earlier_classes"],
        earlier_epochs=stored["earlier_epochs"],
        preset=stored["preset"],
        measured=stored["measured"],
        sampling=stored["sampling"],
        workdir=absolute(workdir),
    )
    return Spec(
        stored_method(method.pop("name"), method, stored["method_package"]),
        OwnArchitecture(network["modules"]) if network["model"] == OWN else Architecture(**network),
        TASKS[task.pop("name")](**task),
        KINDS[stored["inputs"]["kind"]].scaling.of_stored(
            stored["inputs"], lambda name: read_file(workdir / name).decode()
        ),
        Training(**{n: Custom() if v == _CUSTOM else v for n, v in stored["training"].items()}),  # type: ignore[arg-type]
        stored["kept_members"],
        provenance,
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
