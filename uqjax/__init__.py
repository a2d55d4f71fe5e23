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
    from uqjax.evaluation.evaluate import evaluate
    from uqjax.evaluation.features import features
    from uqjax.evaluation.predict import predict
    from uqjax.evaluation.scoring import score
    from uqjax.exporting.export import export
    from uqjax.faces.embedding import embed
    from uqjax.faces.verification import verify
    from uqjax.metrics import Gaussian
    from uqjax.models.architecture import Architecture
    from uqjax.runs.directory import load, save
    from uqjax.runs.fit import fit
    from uqjax.sampling.monte_carlo import monte_carlo
    from uqjax.sampling.sample import sample

__version__ = "0.1.0"

__all__ = [
    "Architecture",
    "Ensemble",
    "Gaussian",
    "InputError",
    "calibration",
    "compare",
    "embed",
    "evaluate",
    "export",
    "features",
    "fit",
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
    "verify",
]

_HOMES = {
    "Architecture": "models.architecture",
    "Ensemble": "ensemble",
    "Gaussian": "metrics",
    "InputError": "errors",
    "compare": "comparison.compare",
    "embed": "faces.embedding",
    "evaluate": "evaluation.evaluate",
    "export": "exporting.export",
    "features": "evaluation.features",
    "fit": "runs.fit",
    "load": "runs.directory",
    "monte_carlo": "sampling.monte_carlo",
    "predict": "evaluation.predict",
    "sample": "sampling.sample",
    "save": "runs.directory",
    "score": "evaluation.scoring",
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
