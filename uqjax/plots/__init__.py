"""The figures of both papers, and a few more.

Each function draws on `ax`, or on new axes, and returns them. Those that compare take a dict
from a name for the legend to that model's data.
"""

from uqjax.plots._examples import most_uncertain, regression_bands
from uqjax.plots._predictions import (
    entropy_cdf,
    entropy_densities,
    regression_calibration,
    reliability_diagram,
    risk_coverage,
    roc,
)
from uqjax.plots._results import metric_curve, radar, severity_curve, trunk_against_ensemble
from uqjax.plots._verification import attack_curves, image_row, score_distributions

__all__ = [
    "attack_curves",
    "entropy_cdf",
    "entropy_densities",
    "image_row",
    "metric_curve",
    "most_uncertain",
    "radar",
    "regression_bands",
    "regression_calibration",
    "reliability_diagram",
    "risk_coverage",
    "roc",
    "score_distributions",
    "severity_curve",
    "trunk_against_ensemble",
]
