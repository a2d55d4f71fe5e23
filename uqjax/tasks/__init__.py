"""The tasks. A new task is one file that defines a `Task`, and an entry in `TASKS`."""

from uqjax.data.dataset import Dataset
from uqjax.tasks.base import Task
from uqjax.tasks.classification import Classification, Probabilities
from uqjax.tasks.regression import Regression

__all__ = ["TASKS", "Classification", "Probabilities", "Regression", "Task", "task_of"]

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classification, Regression)}


def task_of(data: Dataset) -> Task:
    return (Regression if data.classes is None else Classification).of(data)
