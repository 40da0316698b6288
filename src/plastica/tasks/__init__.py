"""What a run predicts. A new task is one file, and one line in `TASKS`."""

import numpy as np

from plastica.tasks.base import Task
from plastica.tasks.classification import Classification
from plastica.tasks.multi_label import MultiLabel
from plastica.tasks.regression import Regression

__all__ = ["TASKS", "Classification", "MultiLabel", "Regression", "Task", "task_for"]

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classification, MultiLabel, Regression)}


def task_for(labels: np.ndarray, source: str) -> Task:
    """Return the first task that suits `labels`, with their outputs."""
    return next(task for task in TASKS.values() if task.suits(labels)).from_labels(labels, source)
