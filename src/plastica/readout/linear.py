"""The readout itself: one linear layer whose outputs are logits."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plastica import kernels
from plastica.kernels import Map

CACHED_VALUES = 2**18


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
        if torch.compiler.is_compiling():
            scores = kernels.dense(features) @ self.weight
        elif isinstance(features, Tensor):
            # In float64, a sample's answer does not depend on the batch that it came in. Not every runtime has that.
            weight = self.weight.T.double().contiguous()
            parts = features.split(max(32, CACHED_VALUES // max(1, len(self.weight))))
            scores = torch.cat([F.linear(part.double(), weight) for part in parts])
        else:
            scores = kernels.backend(features).linear(features, self.weight)
        return (scores if self.gain is None else scores * self.gain) + self.bias


class Committee(nn.ModuleList):
    """The mean logits of several readouts, each of which takes its own run of the features."""

    def forward(self, features: Map) -> Tensor:
        parts = kernels.dense(features).split([len(readout.weight) for readout in self], 1)  # type: ignore[arg-type]
        return torch.stack([readout(part) for readout, part in zip(self, parts, strict=True)]).mean(0)
