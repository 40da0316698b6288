"""The protocol of a task."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from plastica.errors import InputError


class Task(ABC):
    """How labels become targets, how a readout's scores become predictions, and how those are measured.

    `classes` names the outputs. Targets are class numbers, or a row with a value for each output.
    """

    name: ClassVar[str]

    def __init__(self, classes: np.ndarray) -> None:
        self.classes = classes

    @staticmethod
    @abstractmethod
    def suits(labels: np.ndarray) -> bool: ...

    @classmethod
    def from_labels(cls, labels: np.ndarray, source: str) -> Self:
        return cls(np.arange(labels.shape[1]))

    def encode(self, labels: np.ndarray, source: str) -> np.ndarray:
        """Return the targets for `labels`, or refuse labels of another kind."""
        if not self.suits(labels) or labels.shape[1:] not in ((), self.classes.shape):
            raise InputError(
                f"{source}: its labels, of shape {labels.shape}, do not suit a {self.name} run with "
                f"{len(self.classes)} outputs; give labels like those of the fit"
            )
        return labels

    def target_scale(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the deviation by which a readout's targets are standardised."""
        return np.zeros(1), np.ones(1)

    def calibrate(self, scores: Tensor, targets: Tensor, weights: Tensor) -> tuple[float, Tensor]:
        """Return the factor and the offsets that turn held-out `scores` into logits."""
        return 1.0, torch.zeros_like(scores[0])

    def activation(self, logits: Tensor) -> Tensor:
        """Return the outputs: probabilities, or the numbers themselves."""
        return logits

    def soften(self, outputs: Tensor, trust: Tensor) -> Tensor:
        """Return `outputs` with only that share of their distance from a guess, if they are probabilities."""
        return outputs

    @abstractmethod
    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Return the targets that `outputs` predict."""

    def confidence(self, outputs: np.ndarray) -> np.ndarray | None:
        """Return each prediction's probability of being right, if it has one."""
        return None

    @abstractmethod
    def text(self, target: np.ndarray) -> str:
        """Return one sample's target as it is written in a table."""

    @abstractmethod
    def errors(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return how wrong each prediction is; 0 or less is right."""

    @abstractmethod
    def metrics(self, targets: np.ndarray, outputs: np.ndarray, clusters: np.ndarray) -> dict[str, Any]:
        """Return the scores by name. Samples with one number in `clusters` are not independent."""
