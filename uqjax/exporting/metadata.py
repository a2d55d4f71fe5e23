"""What the caller of an exported model must know: how to make its inputs, and read its outputs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import uqjax
from uqjax.core.spec import Spec
from uqjax.inputs.layout import WAS_MISSING, Feature
from uqjax.inputs.scaling import Scaling


def describe(
    spec: Spec, outputs: Sequence[str], sampling: Mapping[str, Any], fitted: Mapping[str, Any]
) -> dict[str, Any]:
    return {
        "task": spec.task.name,
        "method": spec.method.name,
        "model": spec.architecture.model,
        "inputs": _inputs(spec.scaling),
        "outputs": list(outputs),
        "classes": spec.task.classes and list(spec.task.classes),
        "target": spec.scaling.target,
        "sampling": dict(sampling),
        "decisions": dict(fitted),
        "version": uqjax.__version__,
        "producer": "uqjax",  # It comes last, because the end of a .stablehlo file is known by it.
    }


def _inputs(scaling: Scaling) -> dict[str, Any]:
    inputs: dict[str, Any] = {"shape": [None, *scaling.shape], "dtype": "float32"}
    if scaling.features:
        return inputs | {"features": [_feature(each) for each in scaling.features]}
    inputs["range"] = [0, 255] if scaling.divisor == 255 else scaling.span and list(scaling.span)
    if len(scaling.shape) != 3:
        return inputs
    mode = scaling.crop_mode.removesuffix("_floor")
    resize = {
        "mode": {"center": "cover", "squash": "stretch", "border": "fit"}[mode],
        "size": [math.floor(side / scaling.crop) for side in scaling.shape[:2]],
        "interpolation": scaling.interpolation,
        "crop": list(scaling.shape[:2]),
        "crop_offset": "round" if mode == scaling.crop_mode else "floor",
        "border": scaling.border and list(scaling.border),
        "always": scaling.crop_all,
    }
    return inputs | {"resize": resize, "bit_depth": scaling.bit_depth}


def _feature(feature: Feature) -> dict[str, Any]:
    column, category = feature
    if category == WAS_MISSING:
        return {"column": column, "is_missing": True}
    return {"column": column} if category is None else {"column": column, "equals": category}
