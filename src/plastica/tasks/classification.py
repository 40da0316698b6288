"""One class for each sample."""

from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from plastica.errors import InputError
from plastica.tasks import metrics
from plastica.tasks.base import Task
from plastica.tasks.calibration import inverse_temperature

FEW_CLASSES = 10
"""With more, the top-5 accuracy is given too."""


class Classification(Task):
    name = "classification"

    @staticmethod
    def suits(labels: np.ndarray) -> bool:
        return labels.ndim == 1

    @classmethod
    def from_labels(cls, labels: np.ndarray, source: str) -> Self:
        if len(classes := np.unique(labels)) < 2:
            raise InputError(f"{source}: it has only one class, {str(classes[0])!r}; give at least two")
        return cls(classes)

    def encode(self, labels: np.ndarray, source: str) -> np.ndarray:
        """Return each label's place in `classes`. They match by name."""
        known = {key: place for place, name in enumerate(self.classes.tolist()) for key in (name, str(name))}
        names, inverse = np.unique(super().encode(labels, source), return_inverse=True)
        places = [known.get(name, known.get(str(name))) for name in names.tolist()]
        if new := [repr(str(name)) for name, place in zip(names, places, strict=True) if place is None]:
            raise InputError(
                f"{source}: the training data had no class {', '.join(new):.200}; rename it, remove it, or fit again"
            )
        return np.array(places)[inverse]

    def calibrate(self, scores: Tensor, targets: Tensor, weights: Tensor) -> tuple[float, Tensor]:
        """Also centre the scores under unequal weights, which a fit through every sample would ignore."""
        shares, shift = weights / weights.sum(), torch.zeros_like(scores[0])
        if (weights != weights[0]).any():
            shift = shares @ (F.one_hot(targets, len(shift)) - scores.nan_to_num(0, 0, 0))
        return (factor := inverse_temperature(scores + shift, targets, weights)), factor * shift

    def activation(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def soften(self, outputs: Tensor, trust: Tensor) -> Tensor:
        return trust * outputs + (1 - trust) / len(self.classes)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmax(-1)

    def confidence(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.max(-1)

    def text(self, target: np.ndarray) -> str:
        return str(self.classes[target])

    def errors(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return outputs.max(1) - outputs[np.arange(len(targets)), targets]

    def metrics(self, targets: np.ndarray, outputs: np.ndarray, clusters: np.ndarray) -> dict[str, Any]:
        from sklearn.metrics import top_k_accuracy_score

        present = targets[:, None] == (places := np.arange(outputs.shape[1]))
        scores = metrics.accuracies(self.decode(outputs) == targets, targets, clusters) | metrics.auc(present, outputs)
        scores["majority_accuracy"] = float(present.mean(0).max())
        if len(places) > FEW_CLASSES:
            scores["top5_accuracy"] = top_k_accuracy_score(targets, outputs, k=5, labels=places)
        return scores
