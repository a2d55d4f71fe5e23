"""A model's `Calibration` in its run: `decisions.json` and `features.npz`."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uqjax.core.feature_scores import FeatureScores
from uqjax.core.members import Members
from uqjax.core.provenance import key_of, seed_of
from uqjax.core.sampling import Sampling
from uqjax.data.npz import read_npz
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.runs.config import leave_version_1
from uqjax.storage.files import replacing, write_json

DECISIONS, _FEATURES = "decisions.json", "features.npz"


def write_features(workdir: Path, ensemble: Ensemble) -> None:
    if (features := ensemble.calibration.features) is not None:
        with replacing(workdir / _FEATURES) as file:
            np.savez(file, **features._asdict())


def write_decisions(workdir: Path, ensemble: Ensemble, scored: Mapping[str, Any] = {}) -> None:
    """Stores the decisions and their sampling, with any `test` figures that `scored` has."""
    calibration, plain = ensemble.calibration, ensemble.uncalibrated().calibration
    seed = seed_of(calibration.sampling.key)
    is_plain = (calibration.scheme, seed) == (plain.scheme, seed_of(plain.sampling.key))
    if is_plain and not calibration.decisions:
        (workdir / DECISIONS).unlink(missing_ok=True)
        return
    entries = {
        name: entry | ({"test": scored[name]["test"]} if name in scored else {})
        for name, entry in calibration.decisions.entries.items()
    }
    leave_version_1(workdir)
    write_json(workdir / DECISIONS, calibration.scheme.options | {"seed": seed} | entries)


def with_stored_calibration(members: Members, workdir: Path) -> Ensemble:
    ensemble = Ensemble.of(members, _read_features(workdir / _FEATURES))
    if not (path := workdir / DECISIONS).exists():
        return ensemble
    try:
        stored = {"mirror": False, "views": None} | json.loads(path.read_bytes())
        options = {name: stored.pop(name) for name in ensemble.calibration.scheme.options}
        with warnings.catch_warnings(action="ignore"):  # They were given when it was fitted.
            sampling = Sampling.default(members.spec, key_of(stored.pop("seed")))
            sampling = sampling.changed(members.spec, **options)
        return ensemble.with_decisions(members.task.read_decisions(stored), sampling)
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise InputError(f"{path} is damaged. Remove it, and fit it again.") from error


def _read_features(path: Path) -> FeatureScores | None:
    if not path.exists():
        return None
    try:
        return FeatureScores(**read_npz(path, FeatureScores._fields))
    except (InputError, TypeError):
        warnings.warn(f"{path} is damaged, so there are no scores from features.", stacklevel=2)
        return None
