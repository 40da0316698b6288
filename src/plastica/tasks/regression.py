"""One number for each sample, or several."""

from typing import Any

import numpy as np

from plastica.tasks.base import Task


class Regression(Task):
    name = "regression"

    @staticmethod
    def suits(labels: np.ndarray) -> bool:
        return labels.ndim == 2 and labels.dtype != bool

    def target_scale(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return targets.mean(0), np.where(targets.std(0) > 0, targets.std(0), 1)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def text(self, target: np.ndarray) -> str:
        return ";".join(f"{number:.7g}" for number in target)

    def errors(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return abs(outputs - targets).max(1)

    def metrics(self, targets: np.ndarray, outputs: np.ndarray, clusters: np.ndarray) -> dict[str, Any]:
        from sklearn.metrics import mean_absolute_error, mean_squared_error, r2_score

        varies = targets.var(0) > 0
        scores = {"r2": r2_score(targets[:, varies], outputs[:, varies])} if varies.any() else {}
        return scores | {
            "rmse": mean_squared_error(targets, outputs) ** 0.5,
            "mae": mean_absolute_error(targets, outputs),
        }
