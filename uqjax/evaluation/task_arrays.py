"""Reads given logits of several labels `[S, N, L]`, or of pixels `[S, N, P, C]`, whole."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from uqjax.errors import InputError
from uqjax.inputs.numbers import finite_floats, read_numbers
from uqjax.tasks.multilabel import Multilabel
from uqjax.tasks.segmentation import Segmentation

# The name of each task's logits, with that of its targets.
LABELS, PIXELS = "label_logits", "pixel_logits"
TARGETS = {LABELS: "marks", PIXELS: "pixel_labels"}
TASKS = {LABELS: Multilabel, PIXELS: Segmentation}


def read_logits(arrays: Mapping[str, Any], prefix: str, kind: str, name: str) -> Any:
    """Returns the samples under `prefix + kind`, or None if there are none."""
    if (key := prefix + kind) not in arrays:
        return None
    logits = finite_floats(read_numbers(arrays[key], f"{key} in {name}"), f"{key} in {name}")
    axes = 3 + (kind == PIXELS)
    if logits.ndim not in (axes - 1, axes):
        raise InputError(f"{key} in {name} is {logits.shape}, but needs {axes - 1} or {axes} axes.")
    return logits if logits.ndim == axes else logits[None]


def read_labelled(
    arrays: Mapping[str, Any], prefix: str, kind: str, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the samples under `prefix + kind`, and their targets."""
    logits, key = read_logits(arrays, prefix, kind, name), prefix + TARGETS[kind]
    if key not in arrays:
        raise InputError(f"There is no {key} in {name}. Save it beside {prefix + kind}.")
    targets = read_numbers(arrays[key], f"{key} in {name}")
    allowed = range(-1, logits.shape[-1]) if kind == PIXELS else range(2)
    # With many samples, fewer pixels are kept than have labels.
    scored = targets[..., : logits.shape[2]] if kind == PIXELS else targets
    if scored.shape != logits.shape[1:3] or not np.isin(targets, allowed).all():
        raise InputError(
            f"{key} in {name} needs the shape {logits.shape[1:3]}, and whole numbers from "
            f"{allowed[0]} to {allowed[-1]}."
        )
    return logits, targets.astype(np.int16 if kind == PIXELS else bool)
