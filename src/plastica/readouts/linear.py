"""The readout itself: one linear layer whose outputs are logits."""

from typing import Any

import torch
from torch import Tensor, nn

from plastica import kernels
from plastica.errors import InputError
from plastica.kernels import Map


class _Linear(torch.autograd.Function):
    """x W on our kernels, with the gradient for W alone."""

    @staticmethod
    def forward(ctx: Any, x: Map, weight: Tensor) -> Tensor:
        ctx.x = x
        return kernels.backend(x).linear(x, weight.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        change = gradient.new_zeros(ctx.x.shape[1], gradient.shape[1])
        kernels.backend(ctx.x).linear_update(change, ctx.x, gradient)
        return None, change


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
        if kernels.is_tracing():
            scores = kernels.dense(features) @ self.weight
        elif features.shape[1:] != (weight := self.weight).shape[:1]:
            raise InputError(f"features of shape {tuple(features.shape)} do not fit a readout of {len(weight)}")
        elif getattr(features, "requires_grad", False):
            scores = kernels.dense(features) @ weight
        else:
            scores = _Linear.apply(features, weight)
        return (scores if self.gain is None else scores * self.gain) + self.bias


class MeanReadout(nn.ModuleList):
    """The mean logits of several readouts, each of which takes its own run of the features."""

    def forward(self, features: Map) -> Tensor:
        parts = kernels.dense(features).split([len(readout.weight) for readout in self], 1)  # type: ignore[arg-type]
        return torch.stack([readout(part) for readout, part in zip(self, parts, strict=True)]).mean(0)
