"""What a readout predicts: one class, any number of labels, or numbers."""

from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from plastica.readout.calibration import platt, sharpness
from plastica.readout.ridge import Fit

type Task = Literal["classification", "multi-label", "regression"]


def task_of(labels: np.ndarray) -> Task:
    return "classification" if labels.ndim == 1 else "multi-label" if labels.dtype == bool else "regression"


def answers(task: Task, logits: Tensor) -> Tensor:
    """Probabilities, or the numbers themselves."""
    return logits.softmax(1) if task == "classification" else logits.sigmoid() if task == "multi-label" else logits


def calibrated(task: Task, fit: Fit) -> tuple[Fit, float]:
    """The fit whose scores are logits, and the factor by which its weights grew."""
    factor, offset = 1.0, torch.zeros_like(fit.bias)
    if task == "classification":
        factor = sharpness(fit.held_out, fit.labels, fit.weights)
    elif task == "multi-label":
        factor, offset = platt(fit.held_out, fit.labels)
    return replace(fit, weight=factor * fit.weight, bias=factor * fit.bias + offset), factor
