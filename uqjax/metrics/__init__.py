"""Uncertainty metrics as pure functions of arrays.

They work under `jit` and `vmap` and accumulate in at least float32. None guesses whether it got
logits. Invalid input raises `ValueError`; under a transformation, which cannot raise, it gives NaN.
"""

from uqjax.metrics._calibration import (
    ReliabilityCurve,
    classwise_calibration_error,
    ece_if_calibrated,
    expected_calibration_error,
    maximum_calibration_error,
    reliability_curve,
)
from uqjax.metrics._classification import brier_score, error_rate, nll
from uqjax.metrics._coverage import (
    Bounds,
    interval_coverage,
    interval_width,
    prediction_interval,
    regression_calibration_curve,
)
from uqjax.metrics._detection import ROCCurve, auroc, average_precision, fpr_at_tpr, roc_curve
from uqjax.metrics._error_bars import (
    Estimate,
    Spread,
    binomial_interval,
    bootstrap,
    paired_difference,
    spread_over_keys,
)
from uqjax.metrics._gaussian import Gaussian
from uqjax.metrics._regression import (
    aleatoric_variance,
    epistemic_variance,
    gaussian_crps,
    gaussian_nll,
    mixture_crps,
    mixture_moments,
    mixture_nll,
    rmse,
)
from uqjax.metrics._selective import RiskCoverage, augrc, aurc, risk_coverage_curve
from uqjax.metrics._smooth import smooth_ece
from uqjax.metrics._streaming import ClassificationTotals, RegressionTotals
from uqjax.metrics._uncertainty import (
    disagreement,
    entropy,
    entropy_cdf,
    expected_entropy,
    log_mean_probs,
    member_correlation,
    mutual_information,
    ood_score,
    predictive_entropy,
    probability_variance,
)
from uqjax.metrics._verification import (
    accepted_fraction,
    attack_success_rate,
    binary_entropy,
    cosine_scores,
    equal_error_rate,
    false_accept_rate,
    false_reject_rate,
    threshold_at_far,
)

__all__ = [
    "Bounds",
    "ClassificationTotals",
    "Estimate",
    "Gaussian",
    "ROCCurve",
    "RegressionTotals",
    "ReliabilityCurve",
    "RiskCoverage",
    "Spread",
    "accepted_fraction",
    "aleatoric_variance",
    "attack_success_rate",
    "augrc",
    "aurc",
    "auroc",
    "average_precision",
    "binary_entropy",
    "binomial_interval",
    "bootstrap",
    "brier_score",
    "classwise_calibration_error",
    "cosine_scores",
    "disagreement",
    "ece_if_calibrated",
    "entropy",
    "entropy_cdf",
    "epistemic_variance",
    "equal_error_rate",
    "error_rate",
    "expected_calibration_error",
    "expected_entropy",
    "false_accept_rate",
    "false_reject_rate",
    "fpr_at_tpr",
    "gaussian_crps",
    "gaussian_nll",
    "interval_coverage",
    "interval_width",
    "log_mean_probs",
    "maximum_calibration_error",
    "member_correlation",
    "mixture_crps",
    "mixture_moments",
    "mixture_nll",
    "mutual_information",
    "nll",
    "ood_score",
    "paired_difference",
    "prediction_interval",
    "predictive_entropy",
    "probability_variance",
    "regression_calibration_curve",
    "reliability_curve",
    "risk_coverage_curve",
    "rmse",
    "roc_curve",
    "smooth_ece",
    "spread_over_keys",
    "threshold_at_far",
]
