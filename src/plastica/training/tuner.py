"""Gradient steps for a network that competition has set up.

Its maps and features are far more correlated than a normalised CNN's, and plain steps would follow only their few
strongest directions. So each step is rescaled by the covariance of what its layer reads, measured once at the start.
"""

from typing import Any

import torch
from torch import Tensor

from plastica.constraints import free
from plastica.nn import CompetitiveConv, Whitening
from plastica.nn.whitening import Moments
from plastica.readouts.linear import LinearReadout
from plastica.training.muon import MOMENTUM, direction

WHITENING_FLOOR = 0.01
BIAS_RATE = 0.2
HEAD_RATE, HEAD_DIRECTIONS = 0.06, 1024


class Tuner(torch.optim.Optimizer):
    """The optimiser of some layers, each at its each rate, and of a linear `head` on standardised features."""

    def __init__(self, rates: dict[Any, float], head: LinearReadout) -> None:
        self.rates, self.head = rates, head
        biases = (layer.bias for layer in rates if isinstance(layer, Whitening))
        super().__init__([*map(free, rates), *biases, head.weight, head.bias], {"lr": 1.0})

    def measure(self, moments: dict[Any, Moments], features: Tensor) -> None:
        """Set the preconditioners, from the `moments` of the whitenings' patches and some `features`."""
        for layer in self.rates:
            if isinstance(layer, Whitening):
                mean, variances, axes = (each[0] for each in moments[layer].principal())
                gains = (variances + WHITENING_FLOOR * variances.mean() + 1e-20) ** -0.5
                gains /= (variances * gains**2).mean().sqrt().clamp_min(1e-20)
                basis = (axes * gains) @ axes.T
                self.state[layer.weight] |= {
                    "mean": mean.float().to(features.device),
                    "basis": basis.float().to(features.device),
                }
        z = (features - features.mean(0)) / (len(features) * (features.var(0) + 1e-5)).sqrt()
        frame = torch.linalg.qr((z.T @ (z @ z[:HEAD_DIRECTIONS].T)).cpu()).Q.to(z.device)
        variances, turn = torch.linalg.eigh(((along := z @ frame).T @ along).cpu().double())
        damped = turn * (variances.clamp_min(0) / (variances + 1)).sqrt()
        self.state[self.head.weight]["damped"] = frame @ damped.float().to(z.device)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Step the layers by Muon, and the head by momentum times (covariance + 1)⁻¹ in the leading directions."""
        scale = self.param_groups[0]["lr"]
        for layer, rate in self.rates.items():
            weight: Any = free(layer)
            state = self.state[weight]
            if isinstance(layer, CompetitiveConv):
                weight.sub_(direction(weight.grad, state).view(weight.shape), alpha=scale * rate)
                layer.normalise()
                continue
            bias: Any = layer.bias
            slope = (weight.grad.flatten(1) - bias.grad[:, None] * state["mean"]) @ state["basis"]
            change = direction(slope, state) @ state["basis"]
            weight.sub_(change.view(weight.shape), alpha=scale * rate)
            bias.add_((change @ state["mean"].T)[:, 0] - BIAS_RATE * bias.grad.sign(), alpha=scale * rate)
        state = self.state[self.head.weight]
        gradient, damped = self.head.weight.grad, state["damped"]
        state["momentum"] = MOMENTUM * state.get("momentum", 0) + gradient - damped @ (damped.T @ gradient)
        self.head.weight.sub_(state["momentum"], alpha=scale * HEAD_RATE)
        self.head.bias.sub_(self.head.bias.grad, alpha=scale)  # type: ignore[arg-type]
