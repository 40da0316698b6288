"""A model's outputs beside the truth."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from plastica.data import Dataset
from plastica.data.signals import by_recording
from plastica.tasks import Task


@dataclass(frozen=True)
class Predictions:
    """The outputs for labelled samples that a model was not fitted to."""

    task: Task
    data: Dataset
    targets: np.ndarray
    outputs: np.ndarray

    @classmethod
    def of(cls, task: Task, data: Dataset, outputs: np.ndarray) -> Self:
        """Return the predictions for `data`. A recording's is the mean of its windows', for which the first stands."""
        firsts, outputs = by_recording(data, outputs)
        return cls(task, data.subset(firsts), task.encode(data.required_labels(), data.source)[firsts], outputs)

    @cached_property
    def scores(self) -> dict[str, Any]:
        return self.task.metrics(self.targets, self.outputs, self.data.clusters)
