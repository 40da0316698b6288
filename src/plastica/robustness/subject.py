"""A run as a function of samples whose values go from 0 to 1."""

from typing import Any

import torch
from torch import Tensor

from plastica.data import Dataset
from plastica.errors import InputError
from plastica.kernels import sent
from plastica.nn import fusion
from plastica.training.model import Model


class Subject:
    """The range is the type's for 8-bit samples, and else from the data's lowest value to its highest."""

    def __init__(self, model: Model, data: Dataset) -> None:
        if model.task != "classification" or len(model.classes) < 2 or len(data.shape) < 3:
            raise InputError("robustness is measured for classifiers of pictures or volumes; give such a run")
        model.inputs.check(data)
        self.model, self.labels = model, sent(model.encode(data), model.device)
        self.values = model.inputs.uploaded(data.samples[:])
        if self.values.dtype == torch.uint8:
            self.values, self.low, self.span = self.values / 255, 0.0, 255 * model.inputs.scale(data.samples.dtype)
        else:
            self.low, self.span = float(self.values.min()), float(self.values.max() - self.values.min()) or 1.0
            self.values = (self.values - self.low) / self.span

    def logits(self, x: Tensor) -> Tensor:
        """They can be differentiated if `x` asks for it."""
        model, values = self.model, self.low + self.span * x
        if not x.requires_grad:
            return model.readout(model.features_of(values))
        views = [model.inputs(values, mirror=mirror) for mirror in (False, True)[: 1 + model.mirrored]]
        return model.readout(torch.stack([fusion.differentiable(model.network, view) for view in views]).mean(0))

    def margins(self, x: Tensor, rows: Any) -> Tensor:
        """By how much the right class leads."""
        with torch.set_grad_enabled(x.requires_grad):
            logits, labels = self.logits(x), self.labels[rows, None]
            return logits.gather(1, labels)[:, 0] - logits.scatter(1, labels, -torch.inf).amax(1)
