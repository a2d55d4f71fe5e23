"""A model's `Calibration` in its run: `decisions.json`, `features.npz` and `prototypes.npz`."""

import dataclasses
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uqjax.core.calibration import Known
from uqjax.core.feature_scores import FeatureScores
from uqjax.core.members import Members
from uqjax.core.prototypes import Prototypes
from uqjax.core.provenance import key_of, seed_of
from uqjax.core.sampling import Sampling
from uqjax.data.npz import read_npz
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.runs.config import upgrade_config
from uqjax.storage.files import replacing, write_json

DECISIONS = "decisions.json"
_SHARED = "views_share_masks"
_KNOWN_FILES = {"features.npz": FeatureScores, "prototypes.npz": Prototypes}


def write_known(workdir: Path, ensemble: Ensemble) -> None:
    for name, part in zip(_KNOWN_FILES, ensemble.calibration.known, strict=True):
        if part is not None:
            with replacing(workdir / name) as file:
                np.savez(file, **part._asdict())


def write_decisions(workdir: Path, ensemble: Ensemble, scored: Mapping[str, Any] = {}) -> None:
    """Writes the decisions and their sampling, with each one's `test` figures from `scored`."""
    calibration, plain = ensemble.calibration, ensemble.uncalibrated().calibration
    seed = seed_of(calibration.sampling.key)
    is_default = (calibration.scheme, seed) == (plain.scheme, seed_of(plain.sampling.key))
    if is_default and not calibration.decisions:
        (workdir / DECISIONS).unlink(missing_ok=True)
        return
    entries = {
        name: entry | ({"test": scored[name]["test"]} if name in scored else {})
        for name, entry in calibration.decisions.entries.items()
    }
    upgrade_config(workdir)
    shared = {_SHARED: True} if calibration.scheme.views_share_masks else {}
    write_json(workdir / DECISIONS, calibration.scheme.options | shared | {"seed": seed} | entries)


def with_stored_calibration(members: Members, workdir: Path) -> Ensemble:
    known = Known(*(_read_known(workdir / name, kind) for name, kind in _KNOWN_FILES.items()))
    ensemble = Ensemble.of(members, known)
    if not (path := workdir / DECISIONS).exists():
        return ensemble
    try:
        stored = {"mirror": False, "views": None} | json.loads(path.read_bytes())
        options = {name: stored.pop(name) for name in ensemble.calibration.scheme.options}
        with warnings.catch_warnings(action="ignore"):  # The user saw them when it was fitted.
            sampling = Sampling.default(members.spec, key_of(stored.pop("seed")))
            sampling = sampling.changed(members.spec, **options)
        # Format 2 had `mirror`, and no `views`.
        is_shared = stored.pop(_SHARED, options["mirror"] and options["views"] is None)
        if is_shared and getattr(sampling.scheme.noise, "stratified", False):
            scheme = dataclasses.replace(sampling.scheme, views_share_masks=True)
            sampling = sampling.replace(scheme=scheme)
        decisions = members.task.read_decisions(stored)
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise InputError(f"{path} is damaged. Remove it, and fit it again.") from error
    if decisions.distance not in (None, *known.scores):
        message = f"Without its {decisions.distance} scores, {workdir} neither flags nor abstains."
        warnings.warn(f"{message} Fit those decisions again.", stacklevel=2)
        decisions = decisions._replace(unfamiliar=None, abstention=None)
    return ensemble.with_decisions(decisions, sampling)


def _read_known(path: Path, kind: Any) -> Any:
    if not path.exists():
        return None
    try:
        return kind(**read_npz(path, kind._fields))
    except (InputError, TypeError):
        warnings.warn(f"{path} is damaged, so its OOD scores are left out.", stacklevel=2)
        return None
