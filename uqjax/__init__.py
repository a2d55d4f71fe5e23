"""Uncertainty quantification for deep networks in JAX and Flax.

The API reference has the public names: those in `__all__`, here and in the modules listed there.
They load on first use, so that `import uqjax.metrics` costs no more than JAX itself.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from uqjax import calibration, layers, methods, metrics, plots
    from uqjax.comparison.compare import compare
    from uqjax.ensemble import Ensemble
    from uqjax.errors import InputError
    from uqjax.evaluation.features import features
    from uqjax.evaluation.scoring import score
    from uqjax.exporting.export import export
    from uqjax.faces.embedding import embed
    from uqjax.faces.verification import verify
    from uqjax.inference.calibrate import calibrate
    from uqjax.inference.evaluate import evaluate
    from uqjax.inference.predict import predict
    from uqjax.inference.tune import tune
    from uqjax.labelling.selection import select
    from uqjax.labelling.wrong_labels import label_issues
    from uqjax.metrics import Gaussian
    from uqjax.models.architecture import Architecture
    from uqjax.runs.directory import load, save
    from uqjax.runs.fit import fit
    from uqjax.sampling.monte_carlo import monte_carlo
    from uqjax.sampling.sample import sample
    from uqjax.tasks.classification import ClassPrediction
    from uqjax.tasks.multilabel import LabelsPrediction
    from uqjax.tasks.regression import ValuePrediction
    from uqjax.tasks.segmentation import MapPrediction

__version__ = "0.1.0"

__all__ = [
    "Architecture",
    "ClassPrediction",
    "Ensemble",
    "Gaussian",
    "InputError",
    "LabelsPrediction",
    "MapPrediction",
    "ValuePrediction",
    "calibrate",
    "calibration",
    "compare",
    "embed",
    "evaluate",
    "export",
    "features",
    "fit",
    "label_issues",
    "layers",
    "load",
    "methods",
    "metrics",
    "monte_carlo",
    "plots",
    "predict",
    "sample",
    "save",
    "score",
    "select",
    "tune",
    "verify",
]

_HOMES = {
    "Architecture": "models.architecture",
    "ClassPrediction": "tasks.classification",
    "Ensemble": "ensemble",
    "Gaussian": "metrics",
    "InputError": "errors",
    "LabelsPrediction": "tasks.multilabel",
    "MapPrediction": "tasks.segmentation",
    "ValuePrediction": "tasks.regression",
    "calibrate": "inference.calibrate",
    "compare": "comparison.compare",
    "embed": "faces.embedding",
    "evaluate": "inference.evaluate",
    "export": "exporting.export",
    "features": "evaluation.features",
    "fit": "runs.fit",
    "label_issues": "labelling.wrong_labels",
    "load": "runs.directory",
    "monte_carlo": "sampling.monte_carlo",
    "predict": "inference.predict",
    "sample": "sampling.sample",
    "save": "runs.directory",
    "score": "evaluation.scoring",
    "select": "labelling.selection",
    "tune": "inference.tune",
    "verify": "faces.verification",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"uqjax.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"uqjax.{name}")
    raise AttributeError(f"module 'uqjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
