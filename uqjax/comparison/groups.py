"""Runs, grouped by everything but their seed."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from uqjax.errors import InputError
from uqjax.evaluation.predictions import Predictions
from uqjax.evaluation.scoring import Results
from uqjax.runs.config import Config, is_run, read_config, settings_of
from uqjax.runs.results import evaluate_run, stored_results
from uqjax.storage.buckets import as_path

# They change how a run is computed or stored, not what it is.
_INCIDENTAL = ("seed", "heads_together", "class_names", "input_mean", "input_std")


@dataclasses.dataclass(frozen=True)
class Run:
    """`predictions` are averaged over the samples."""

    workdir: Path
    config: Config
    predictions: Predictions
    results: Results


Groups = dict[str, list[Run]]


def load_groups(workdirs: Sequence[Path], options: Mapping[str, Any]) -> Groups:
    """With any `options` for the evaluation, every run is evaluated again."""
    configs = {path.resolve(): (path, read_config(path)) for path in workdirs}
    runs = []
    for workdir, config in configs.values():
        stored = None if options else stored_results(workdir)
        predictions, results = stored or evaluate_run(workdir, **options)
        if predictions is None:
            raise InputError("Runs are compared on one split. Pick one, like --test_split=fog_3.")
        runs.append(
            Run(workdir, config, predictions if stored else predictions.averaged(), results)
        )
    _check_same(runs, "test", [run.results["test_sha256"] for run in runs], "--dataset")
    with_ood = [run for run in runs if "ood" in run.results]
    _check_same(with_ood, "OOD", [run.results["ood"]["sha256"] for run in with_ood], "--ood")

    groups: dict[tuple[tuple[str, Any], ...], list[Run]] = {}
    for run in runs:
        settings = _identity(run.config) | {"num_samples": run.results["num_samples"]}
        groups.setdefault(tuple(settings.items()), []).append(run)
    every = [dict(settings) for settings in groups]
    return {_label(dict(settings), every): group for settings, group in groups.items()}


def _check_same(runs: list[Run], kind: str, fingerprints: list[str], flag: str) -> None:
    for run, fingerprint in zip(runs, fingerprints, strict=True):
        if fingerprint != fingerprints[0]:
            raise InputError(
                f"{runs[0].workdir} and {run.workdir} were scored on different {kind} data. "
                f"Compare them apart, or score all on the same data with {flag}."
            )


def _identity(config: Config, seen: tuple[Path, ...] = ()) -> dict[str, Any]:
    settings = {k: v for k, v in settings_of(config).items() if k not in _INCIDENTAL}
    init = config.init and as_path(config.init.source)
    scaling = _short_hash((config.plan.scaling.mean, config.plan.scaling.std))
    origin, trained = init and init.name, config.init and config.init.sha256[:6]
    # Each seed may build on a run of its own, so a run as init counts by all but its seed.
    if init and is_run(init) and init not in seen:
        source = read_config(init)
        origin, trained = source.plan.method.name, _short_hash(_identity(source, (*seen, init)))
    return settings | {
        "init": origin,
        "init_settings": trained,
        "data": config.dataset.sha256[:6],
        "scaling": scaling,
    }


def _short_hash(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:6]


def _label(settings: dict[str, Any], every: list[dict[str, Any]]) -> str:
    """The method, with as few settings as tell it from the other groups of that method."""
    rivals = [other for other in every if other["method"] == settings["method"]]
    parts = [settings["method"]]
    for name, value in settings.items():
        if any(other.get(name) != value for other in rivals):
            parts.append(f"{name}={value}")
            rivals = [other for other in rivals if other.get(name) == value]
    return " ".join(parts)
