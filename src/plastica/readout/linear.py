"""The readout itself: one linear layer whose outputs are logits."""

import torch
from torch import Tensor, nn

from plastica import kernels
from plastica.errors import InputError
from plastica.kernels import Map


class LinearReadout(nn.Module):
    """gain · x W + b, for dense features or winners' indices. W is (features, classes), so that a winner picks a row.

    Only a readout that is to be constrained has a `gain`: it sets the logits' size where W cannot.
    """

    inputs_first = True

    def __init__(self, features: int, classes: int, gain: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(features, classes), requires_grad=False)
        self.bias = nn.Parameter(torch.zeros(classes), requires_grad=False)
        self.gain = nn.Parameter(torch.ones(()), requires_grad=False) if gain else None

    def forward(self, features: Map) -> Tensor:
        learns = any(getattr(each, "requires_grad", False) for each in (features, self.weight))
        if torch.compiler.is_compiling() or (learns and torch.is_grad_enabled()):
            scores = kernels.dense(features) @ self.weight
        elif features.shape[1:] != self.weight.shape[:1]:
            raise InputError(f"features of shape {tuple(features.shape)} do not fit a readout of {len(self.weight)}")
        else:
            scores = kernels.backend(features).linear(features, self.weight)
        return (scores if self.gain is None else scores * self.gain) + self.bias


class Committee(nn.ModuleList):
    """The mean logits of several readouts, each of which takes its own run of the features."""

    def forward(self, features: Map) -> Tensor:
        parts = kernels.dense(features).split([len(readout.weight) for readout in self], 1)  # type: ignore[arg-type]
        return torch.stack([readout(part) for readout, part in zip(self, parts, strict=True)]).mean(0)
