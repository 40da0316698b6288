"""The readout itself: one linear layer whose outputs are logits."""

import torch
from torch import Tensor, nn

from plastica import kernels
from plastica.kernels import Map


class LinearReadout(nn.Module):
    """x W + b, for dense features or for winners' indices. W is (features, classes), so that a winner picks a row."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(features, classes), requires_grad=False)
        self.bias = nn.Parameter(torch.zeros(classes), requires_grad=False)

    def forward(self, features: Map) -> Tensor:
        if isinstance(features, Tensor):
            # In float64, a sample's answer does not depend on the batch that it came in.
            return torch.addmm(self.bias.double(), features.double(), self.weight.double())
        return kernels.backend(features).linear(features, self.weight) + self.bias
