"""Groups entries into the rows of a table: models that differ only in their seed share one."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uqjax.comparison.entries import Entry
from uqjax.core.spec import Spec
from uqjax.data.options import INCIDENTAL
from uqjax.runs.config import is_run, read_config
from uqjax.storage.buckets import as_path

Groups = dict[str, list[Entry]]

# Any difference that these make shows in another setting, or in the data's hash.
_IGNORED = ("seed", "recipe", "bit_depth", *INCIDENTAL)


def group_by_settings(entries: Sequence[Entry]) -> Groups:
    groups: dict[tuple[tuple[str, Any], ...], list[Entry]] = {}
    for entry in entries:
        settings = _identity(entry.spec) if entry.spec else {"method": Path(entry.source).stem}
        settings["num_samples"] = entry.results["num_samples"]
        # Nothing tells whether two pieces of the user's code, or two files, are the same.
        if (
            not entry.spec
            or entry.spec.training.custom
            or entry.spec.architecture.traits.needs_code
        ):
            settings = settings | {"source": entry.source}
        earlier = groups.get(tuple(settings.items()), [])
        if any(
            e.spec and entry.spec and e.spec.provenance.seed == entry.spec.provenance.seed
            for e in earlier
        ):
            settings = settings | {"source": entry.source}  # Something that no run records differs.
        groups.setdefault(tuple(settings.items()), []).append(entry)
    every = [dict(settings) for settings in groups]
    return {_label(dict(settings), every): group for settings, group in groups.items()}


def _identity(spec: Spec, seen: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Returns the settings that must be equal for two models to share a row."""
    settings = {name: value for name, value in spec.settings.items() if name not in _IGNORED}
    settings |= dict.fromkeys(spec.training.custom, "custom")
    settings |= dict.fromkeys(spec.provenance.measured, "measured")  # They vary with the seed.
    moments = {name: _short_hash(settings.pop(name)) for name in ("input_mean", "input_std")}
    init = spec.provenance.init
    path = init and as_path(init.source)
    origin, trained = path and path.name, init and init.sha256[:6]
    # Each seed may start from a run of its own, so compare that run's settings, not its weights.
    if path and is_run(path) and path not in seen:
        source = read_config(path)
        origin, trained = source.method.name, _short_hash(_identity(source, (*seen, path)))
    return settings | {
        "init": origin,
        "init_settings": trained,
        "data": spec.provenance.dataset.sha256[:6],
        "class_names": _short_hash(spec.task.classes),
        "bit_depth": spec.scaling.bit_depth,
        **moments,
    }


def _short_hash(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:6]


def _label(settings: dict[str, Any], every: list[dict[str, Any]]) -> str:
    """Names a row by its method, and by the settings that tell it from that method's other rows."""
    rivals = [other for other in every if other["method"] == settings["method"]]
    parts = [settings["method"]]
    for name, value in settings.items():
        if any(other.get(name) != value for other in rivals):
            parts.append(f"{name}={value}")
            rivals = [other for other in rivals if other.get(name) == value]
    return " ".join(parts)
