"""Any number of labels for each sample."""

from typing import Any

import numpy as np
from torch import Tensor

from plastica.tasks import metrics
from plastica.tasks.base import Task
from plastica.tasks.calibration import platt


class MultiLabel(Task):
    name = "multi-label"

    @staticmethod
    def suits(labels: np.ndarray) -> bool:
        return labels.ndim == 2 and labels.dtype == bool

    def calibrate(self, scores: Tensor, targets: Tensor, weights: Tensor) -> tuple[float, Tensor]:
        return platt(scores, targets)

    def activation(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def soften(self, outputs: Tensor, trust: Tensor) -> Tensor:
        return trust * outputs + (1 - trust) / 2

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs > 0.5

    def confidence(self, outputs: np.ndarray) -> np.ndarray:
        """Return that of the least sure label."""
        return np.maximum(outputs, 1 - outputs).min(-1)

    def text(self, target: np.ndarray) -> str:
        return ";".join(map(str, self.classes[target]))

    def errors(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return abs(outputs - targets).max(1) - 0.5

    def metrics(self, targets: np.ndarray, outputs: np.ndarray, clusters: np.ndarray) -> dict[str, Any]:
        right, cells = self.decode(outputs) == targets, 2 * np.arange(targets.shape[1]) + targets
        scores = metrics.accuracies(right.ravel(), cells.ravel(), clusters.repeat(right.shape[1]))
        return scores | metrics.auc(targets, outputs)
