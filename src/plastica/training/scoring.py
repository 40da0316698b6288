"""How good some answers are."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from plastica.data import Dataset
from plastica.data.signals import by_recording
from plastica.readout.tasks import task_of
from plastica.training.model import Model

FEW_CLASSES = 10
"""With more, the top-5 accuracy is given too."""
Z = 1.96
"""For intervals of 95 %."""


@dataclass(frozen=True)
class Answers:
    """A model's outputs for samples whose labels it never saw."""

    data: Dataset
    truth: np.ndarray
    """As `Model.encode` gives it."""
    outputs: np.ndarray

    @classmethod
    def of(cls, model: Model, data: Dataset) -> Answers:
        return cls.by_recording(data, model.encode(data), model.probabilities(data))

    @classmethod
    def by_recording(cls, data: Dataset, truth: np.ndarray, outputs: np.ndarray) -> Answers:
        """A recording's answer is the mean of its windows', and its first window stands for it."""
        firsts, outputs = by_recording(data, outputs)
        return cls(data.subset(firsts), truth[firsts], outputs)

    def scores(self) -> dict[str, Any]:
        task = task_of(self.truth)
        if task == "regression":
            errors, variance = self.outputs - self.truth, self.truth.var(0)
            explained = 1 - (errors**2).mean(0)[variance > 0] / variance[variance > 0]
            figures = {
                "r2": _mean(explained),
                "rmse": float((errors**2).mean() ** 0.5),
                "mae": float(abs(errors).mean()),
            }
        elif task == "multi-label":
            right = (self.outputs > 0.5) == self.truth
            cells = 2 * np.arange(right.shape[1]) + self.truth
            clusters = self.data.clusters.repeat(right.shape[1])
            figures = _accuracies(right.ravel(), cells.ravel(), clusters) | {"auc": _auc(self.truth, self.outputs)}
        else:
            present = self.truth[:, None] == np.arange(self.outputs.shape[1])
            figures = _accuracies(self.outputs.argmax(1) == self.truth, self.truth, self.data.clusters)
            figures |= {"auc": _auc(present, self.outputs), "majority_accuracy": float(present.mean(0).max())}
            if self.outputs.shape[1] > FEW_CLASSES:
                best = np.argpartition(-self.outputs, 5, axis=1)[:, :5]
                figures["top5_accuracy"] = float((best == self.truth[:, None]).any(1).mean())
        return {name: figure for name, figure in figures.items() if figure is not None}


def _mean(values: Any) -> float | None:
    return float(np.mean(values)) if len(values) else None


def _auc(present: np.ndarray, outputs: np.ndarray) -> float | None:
    """The mean over the outputs of the chance that a positive sample scores above a negative one."""
    areas = []
    for positive, scores in zip(present.T, outputs.T, strict=True):
        if positive.any() and not positive.all():
            negatives = np.sort(scores[~positive])
            below = negatives.searchsorted(scores[positive], "left") + negatives.searchsorted(scores[positive], "right")
            areas.append(below.mean() / 2 / len(negatives))
    return _mean(areas)


def _accuracies(right: np.ndarray, classes: np.ndarray, clusters: np.ndarray) -> dict[str, Any]:
    """Balanced accuracy is the mean of each class's recall. Its interval is Wilson's, for the number of independent
    samples that the classes' sizes and the groups are worth."""
    _, classes, counts = np.unique(classes, return_inverse=True, return_counts=True)
    recalls, shares = np.bincount(classes, right) / counts, 1 / counts[classes] / len(counts)
    balanced, deviations = float(recalls.mean()), (right - recalls[classes]) * shares
    # Where all answers are right or all are wrong, nothing shows how alike a group's are; they then count as one.
    spread = deviations if deviations.any() else shares
    alikeness = max(1, (np.bincount(clusters, spread) ** 2).sum() / (spread**2).sum())
    doubt = Z**2 * (shares**2).sum() * alikeness
    middle, reach = balanced + doubt / 2, (doubt * balanced * (1 - balanced) + doubt**2 / 4) ** 0.5
    interval = [float(np.clip((middle + side * reach) / (1 + doubt), 0, 1)) for side in (-1, 1)]
    return {"accuracy": float(right.mean()), "balanced_accuracy": balanced, "interval": interval}
