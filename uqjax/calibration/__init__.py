"""Decisions fitted on validation predictions: scaling, conformal sets, abstention and novelty.

They are pure functions with the conventions of `uqjax.metrics`.
"""

from uqjax.calibration._abstention import abstention_threshold
from uqjax.calibration._conformal import (
    conformal_class_thresholds,
    conformal_intervals,
    conformal_radius,
    conformal_sets,
    conformal_shift,
    conformal_threshold,
    unfamiliar_threshold,
)
from uqjax.calibration._risk import risk_control_threshold
from uqjax.calibration._scaling import apply_temperature, fit_temperature, fit_variance_scale

__all__ = [
    "abstention_threshold",
    "apply_temperature",
    "conformal_class_thresholds",
    "conformal_intervals",
    "conformal_radius",
    "conformal_sets",
    "conformal_shift",
    "conformal_threshold",
    "fit_temperature",
    "fit_variance_scale",
    "risk_control_threshold",
    "unfamiliar_threshold",
]
