"""Decides which task stored targets are for, and brings them into that task's form."""

from typing import Any, NamedTuple, get_args

import numpy as np

from uqjax.data import arrays, label_sets, masks
from uqjax.data.arrays import TaskName
from uqjax.data.labels import Classes, class_numbers, find_classes
from uqjax.data.options import DataOptions
from uqjax.data.stored import Part, Stored
from uqjax.errors import InputError
from uqjax.inputs.layout import Layout


class TargetForm(NamedTuple):
    """A task's name, and its classes. Regression has none."""

    task: TaskName
    classes: Classes | None


def evident_task(targets: Any) -> TaskName | None:
    """Returns the task of masks, or of several labels for each input, and otherwise None."""
    if masks.are_masks(targets):
        return "segmentation"
    return "multilabel" if label_sets.are_label_sets(np.asarray(targets)) else None


def find_form(
    part: Part, stored: Stored, task: TaskName | None, reading: DataOptions, name: str
) -> TargetForm:
    """Returns the task and the classes of some training rows."""
    if task not in (None, *get_args(TaskName)):
        raise InputError(f"task must be one of {', '.join(get_args(TaskName))}, not {task!r}.")
    targets = require_targets(part, name, task)
    if (task := task or evident_task(targets)) == "segmentation":
        classes = masks.find_mask_classes(targets, stored.classes, reading.ignore_label, name)
        return TargetForm(task, classes)
    if reading.ignore_label is not None:
        raise InputError(f"ignore_label is for masks, so leave it out for {stored.name}.")
    if task == "multilabel":
        return TargetForm(task, label_sets.find_labels(np.asarray(targets), stored.classes, name))
    found = find_classes(targets, stored.classes, task, name)
    return TargetForm("regression" if found is None else "classification", found)


def checked_targets(
    part: Part, stored: Stored, form: TargetForm, layout: Layout, reading: DataOptions, name: str
) -> Any:
    """Returns the targets as a `Split` has them. The inputs of `part` have been checked."""
    targets, (task, classes) = require_targets(part, name, form.task), form
    if classes is None:
        return arrays.read_values(targets, name, layout.target_offset)
    if task == "segmentation":
        return masks.read_masks(targets, part.inputs, classes, reading.ignore_label, layout, name)
    if task == "multilabel":
        return label_sets.read_marks(np.asarray(targets), stored.classes, classes, name)
    return class_numbers(targets, stored.classes, classes, name, part.names)


def require_targets(part: Part, name: str, task: TaskName | None = None) -> Any:
    if part.targets is None:
        raise InputError(
            f"{name} has no labels or targets. Arrays need y beside x, and texts a column of "
            "labels. Images need one folder per class, or a folder images beside a folder masks."
        )
    if task not in (None, "segmentation") and not isinstance(part.targets, np.ndarray):
        raise InputError(
            f"{name} has masks, which are for segmentation and not for {task}. To start from a "
            "run of another task, set new_output."
        )
    return part.targets
