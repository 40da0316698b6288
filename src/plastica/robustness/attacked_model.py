"""A run as a function of samples whose values go from 0 to 1."""

from typing import Any

import torch
from torch import Tensor

from plastica.data import Dataset
from plastica.errors import InputError
from plastica.kernels import to_device
from plastica.model import Model


class AttackedModel:
    """A model and its samples, on the range of 8-bit values, or else of the data's lowest and highest."""

    def __init__(self, model: Model, data: Dataset) -> None:
        if model.task.name != "classification" or len(model.classes) < 2 or len(data.shape) < 3:
            raise InputError("robustness is measured for classifiers of pictures or volumes; give such a run")
        model.inputs.check(data)
        self.model, self.labels = model, to_device(model.targets(data), model.device)
        self.values = model.inputs.upload(data.samples[:])
        if self.values.dtype == torch.uint8:
            self.values, self.low, self.span = self.values / 255, 0.0, 255 * model.inputs.scale(data.samples.dtype)
        else:
            self.low, self.span = float(self.values.min()), float(self.values.max() - self.values.min()) or 1.0
            self.values = (self.values - self.low) / self.span

    def logits(self, x: Tensor) -> Tensor:
        """Return the logits, which can be differentiated if `x` requires a gradient."""
        return self.model.readout(self.model.batch_features(self.low + self.span * x))

    def margins(self, x: Tensor, rows: Any) -> Tensor:
        """Return by how much the right class leads."""
        with torch.set_grad_enabled(x.requires_grad):
            logits, labels = self.logits(x), self.labels[rows, None]
            return logits.gather(1, labels)[:, 0] - logits.scatter(1, labels, -torch.inf).amax(1)
