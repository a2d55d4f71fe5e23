"""The tasks. A new task is one file that defines a `Task`, and an entry in `TASKS`."""

from uqjax.data.dataset import Dataset
from uqjax.tasks.base import Task
from uqjax.tasks.classification import Classification, Probabilities
from uqjax.tasks.multilabel import Multilabel
from uqjax.tasks.regression import Regression
from uqjax.tasks.segmentation import Segmentation

__all__ = ["TASKS", "Classification", "Probabilities", "Regression", "Task", "task_of"]

TASKS: dict[str, type[Task]] = {
    task.name: task for task in (Classification, Regression, Multilabel, Segmentation)
}


def task_of(data: Dataset) -> Task:
    return TASKS[data.form.task].of(data)
