"""`features.npz`: the features of training examples, which OOD scores measure distances from."""

import warnings
from pathlib import Path

import numpy as np

from uqjax.core.spec import Spec
from uqjax.data.npz import read_npz
from uqjax.errors import InputError
from uqjax.evaluation.feature_scores import FeatureScores
from uqjax.storage.files import replacing

_FEATURES = "features.npz"


def write_features(workdir: Path, spec: Spec) -> None:
    if spec.provenance.known_features:
        with replacing(workdir / _FEATURES) as file:
            np.savez(file, **spec.provenance.known_features)  # type: ignore[arg-type]


def with_stored_features(spec: Spec, workdir: Path) -> Spec:
    if not (path := workdir / _FEATURES).exists():
        return spec
    try:
        stored = read_npz(path, FeatureScores._fields)
        return spec.with_provenance(known_features={n: stored[n] for n in FeatureScores._fields})
    except (InputError, KeyError):
        warnings.warn(f"{path} is damaged, so there are no scores from features.", stacklevel=2)
        return spec
