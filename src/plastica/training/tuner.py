"""Gradient steps for a network that competition has set up.

Its maps and features are far more correlated than a normalised CNN's, and plain steps would follow only their few
strongest directions. So each step is rescaled by the covariance of what its layer reads, measured once at the start.
"""

from typing import Any

import torch
from torch import Tensor, nn

from plastica.constraints import free
from plastica.nn import CompetitiveConv, Whitening
from plastica.nn.supervised import Normalisation
from plastica.nn.whitening import Moments
from plastica.training.muon import MOMENTUM, direction

WHITENING_FLOOR = 0.01
BIAS_RATE = 0.2
HEAD_RATE, HEAD_DIRECTIONS = 0.06, 1024


class Tuner(nn.Module):
    """A linear head that lasts as long as the tuning, and the steps of it and of the layers. `rates` are theirs."""

    def __init__(self, rates: dict[Any, float], features: int, classes: int) -> None:
        super().__init__()
        self.rates, self.norm = rates, Normalisation(features).requires_grad_(False)
        self.head = nn.Parameter(torch.zeros(features, classes))
        self.bias = nn.Parameter(torch.zeros(classes))
        self.states: list[dict[str, Any]] = [{} for _ in range(len(rates) + 1)]
        """For each layer, then for the head."""

    def forward(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, self.norm(features), self.head)

    def weights(self) -> list[Tensor]:
        """All that gradients are taken for."""
        biases = (layer.bias for layer in self.rates if isinstance(layer, Whitening))
        return [*map(free, self.rates), *biases, self.head, self.bias]

    def measure(self, moments: dict[Any, Moments], features: Tensor) -> None:
        """`moments` are of the whitenings' patches."""
        for layer, state in zip(self.rates, self.states, strict=False):
            if isinstance(layer, Whitening):
                mean, variances, axes = (own[0] for own in moments[layer].principal())
                gains = (variances + WHITENING_FLOOR * variances.mean() + 1e-20) ** -0.5
                gains /= (variances * gains**2).mean().sqrt().clamp_min(1e-20)
                basis = (axes * gains) @ axes.T
                state |= {"mean": mean.float().to(features.device), "basis": basis.float().to(features.device)}
        z = (features - features.mean(0)) / (len(features) * (features.var(0) + self.norm.eps)).sqrt()
        frame = torch.linalg.qr((z.T @ (z @ z[:HEAD_DIRECTIONS].T)).cpu()).Q.to(z.device)
        variances, turn = torch.linalg.eigh(((along := z @ frame).T @ along).cpu().double())
        damped = turn * (variances.clamp_min(0) / (variances + 1)).sqrt()
        self.states[-1]["damped"] = frame @ damped.float().to(z.device)

    @torch.no_grad()
    def step(self, pace: float) -> None:
        """Muon for the layers. For the head, momentum times (covariance + 1)⁻¹, within the leading directions."""
        for (layer, rate), state in zip(self.rates.items(), self.states, strict=False):
            weight: Any = free(layer)
            if isinstance(layer, CompetitiveConv):
                weight.sub_(direction(weight.grad, state).view(weight.shape), alpha=pace * rate)
                layer.normalise()
                continue
            bias: Any = layer.bias
            slope = (weight.grad.flatten(1) - bias.grad[:, None] * state["mean"]) @ state["basis"]
            change = direction(slope, state) @ state["basis"]
            weight.sub_(change.view(weight.shape), alpha=pace * rate)
            bias.add_((change @ state["mean"].T)[:, 0] - BIAS_RATE * bias.grad.sign(), alpha=pace * rate)
        state, damped = self.states[-1], self.states[-1]["damped"]
        gradient: Any = self.head.grad
        state["momentum"] = MOMENTUM * state.get("momentum", 0) + gradient - damped @ (damped.T @ gradient)
        self.head.sub_(state["momentum"], alpha=pace * HEAD_RATE)
        self.bias.sub_(self.bias.grad, alpha=pace)  # type: ignore[arg-type]

    def get_extra_state(self) -> list[dict[str, Any]]:
        return self.states

    def set_extra_state(self, states: list[dict[str, Any]]) -> None:
        self.states = states
