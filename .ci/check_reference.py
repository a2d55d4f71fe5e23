"""Checks that the built API reference holds the public names alone: `check_reference.py SITE`."""

import dataclasses
import html
import inspect
import re
import sys
from pathlib import Path
from typing import Any

import uqjax.sklearn

_TOTALS = (
    "compute",
    "empty",
    "merge",
    "merge_across",
    "merge_leading_axis",
    "num_examples",
    "update",
)
# What is public beside each `__all__`, and beside the fields in a class's signature.
ATTRIBUTES = {
    "uqjax": ("__version__", "sklearn"),
    "uqjax.ClassPrediction": ("confidence", "probs"),
    "uqjax.LabelsPrediction": ("confidence", "probs"),
    "uqjax.MapPrediction": ("probs", "uncertainty"),
    "uqjax.Ensemble": ("apply", "classes", "history", "member_variables", "num_members"),
    "uqjax.methods.Method": (
        *("name", "fine_tunes", "hidden_on_pretrained", "adapt", "output_layer", "wrap_layer"),
        *("training_noise", "sampling_noise", "penalty", "extra_variables", "after_step"),
        "lower_sampling_rates",
        *("after_training", "may_stop_early", "default_settings", "check_plan", "measure"),
        "needs_batch_statistics",
    ),
    "uqjax.methods.Noise": (
        *("decay_factor", "gate", "on_activation", "on_variables", "on_network"),
        *("at_progress", "name_when_off", "output_only", "rate_below"),
    ),
    "uqjax.methods.Forward": ("__call__", "last_layer", "batch_statistics", "nll", "validation"),
    "uqjax.methods.Plan": ("is_same_as_init", "require_memory"),
    "uqjax.layers.NNXStochasticDepth": ("__call__",),
    "uqjax.layers.StochasticDepth": ("__call__",),
    "uqjax.sklearn.UQClassifier": ("fit", "predict", "predict_proba", "predict_set"),
    "uqjax.sklearn.UQRegressor": ("fit", "predict", "predict_interval"),
    "uqjax.metrics.ClassificationTotals": _TOTALS,
    "uqjax.metrics.RegressionTotals": _TOTALS,
    "uqjax.metrics.RiskCoverage": ("accuracy",),
}


def public_names(path: str, item: Any) -> dict[str, Any]:
    found = {} if inspect.ismodule(item) else {path: item}
    for name in (*getattr(item, "__all__", ()), *ATTRIBUTES.get(path, ())):
        found |= public_names(f"{path}.{name}", getattr(item, name, None))
    return found


def entries(page: str) -> dict[str, str]:
    """The text under each signature, up to the next signature."""
    found = re.findall(r'<dt [^>]*id="(uqjax\.[\w.]+)".*?</dt>(.*?)(?=<dt [^>]*id=|\Z)', page, re.S)
    return {
        name: html.unescape(re.sub("<.*?>", "", text.partition("</section>")[0]))
        for name, text in found
    }


public = public_names("uqjax", uqjax)
built = entries(Path(sys.argv[1], "docs", "api.html").read_text(encoding="utf-8"))
problems = [f"{name} is public, but not in the reference." for name in public.keys() - built]
problems += [f"{name} is private, but in the reference." for name in built.keys() - public]
for name in public.keys() & built:
    if not built[name].strip():
        problems.append(f"{name} has no docstring.")
    for field in dataclasses.fields(public[name]) if dataclasses.is_dataclass(public[name]) else ():
        if field.metadata.get("help", "") not in built[name]:
            problems.append(f"{name} lacks the help of {field.name}.")
if problems:
    sys.exit("\n".join(sorted(problems)))
print(f"The reference holds all {len(public)} public names, and no others.")
