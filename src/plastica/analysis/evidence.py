"""Where in a sample the evidence for its prediction lies."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plastica import kernels
from plastica.data import Dataset
from plastica.model import Model
from plastica.model.preprocessing import Stored
from plastica.nn.arguments import full_precision
from plastica.nn.mixes import parts_of


def evidence(model: Model, data: Dataset) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Yield each batch's rows, its maps of (samples, *grid) that are never negative, and its outputs.

    A map is for the highest output against the mean of all. It comes from a layer's own `evidence` method, or else it
    is the size of the gradient times the input, a little blurred.
    """

    @full_precision()
    def compute(samples: Stored) -> list[Tensor]:
        features = kernels.dense(model.batch_features(samples)).detach().requires_grad_()
        with torch.enable_grad():
            logits = model.readout(features)
            lead = logits.amax(1) - logits.mean(1) if logits.shape[1] > 1 else logits[:, 0]
            (weights,) = torch.autograd.grad(lead.sum(), features)
        maps = [
            _map(model, model.inputs(samples, mirror=side), weights) for side in (False, True)[: 1 + model.mirrored]
        ]
        return [
            (maps[0] + maps[1].flip(-1)) / 2 if model.mirrored else maps[0],
            model.from_features(features.detach())[:, :-1],
        ]

    model.require_readout()
    for rows, (maps, outputs) in model.map_batches(compute, data, None, "Explaining"):
        yield rows, maps.numpy(force=True), outputs.numpy(force=True)


def _map(model: Model, x: Tensor, weights: Tensor) -> Tensor:
    layer: Any
    for layer, columns in parts_of(model.network, model.width):
        if hasattr(layer, "evidence"):
            return layer.evidence(x, weights[:, columns]).clamp_min(0)
    from scipy.ndimage import gaussian_filter

    with torch.enable_grad():
        features = kernels.dense(model.network._features(x.requires_grad_(), differentiable=True))
        (gradient,) = torch.autograd.grad(features, x, weights)
    strength = (gradient * x.detach()).nan_to_num().abs().sum(1).numpy(force=True)
    return torch.from_numpy(gaussian_filter(strength, [0, *(max(1, side / 64) for side in x.shape[2:])]))
