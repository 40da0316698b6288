"""Activations. Among winners, ties go to the lowest channel, and gradients pass through those that win."""

import torch
from torch import Tensor, nn

from plastica import kernels
from plastica.errors import InputError


def _through_winners(strength: Tensor, u: Tensor) -> Tensor:
    """`strength` in value, with the slope of `strength · u`."""
    return strength + strength * (u - u.detach()) if u.requires_grad else strength


class WinnerTakesAll(nn.Module):
    """At each position, 1 for the largest channel of each of `groups` equal runs of channels, and 0 for the rest."""

    def __init__(self, groups: int = 1) -> None:
        super().__init__()
        self.groups = groups

    def extra_repr(self) -> str:
        return f"groups={self.groups}"

    def forward(self, x: Tensor) -> Tensor:
        u = x.unflatten(1, (self.groups, -1))
        return _through_winners(torch.zeros_like(u).scatter(2, u.argmax(2, keepdim=True), 1.0), u).flatten(1, 2)


class WinnersShareAll(nn.Module):
    """At each position, the largest `winners` channels of each group get k, k − 1, …, 1, scaled to unit norm."""

    def __init__(self, winners: int, groups: int = 1) -> None:
        super().__init__()
        if winners < 1:
            raise InputError(f"there cannot be {winners} winners; ask for at least 1")
        self.winners, self.groups = winners, groups

    def extra_repr(self) -> str:
        return f"winners={self.winners}, groups={self.groups}"

    def forward(self, x: Tensor) -> Tensor:
        u = x.unflatten(1, (self.groups, -1))
        order = u.argsort(dim=2, descending=True, stable=True)[:, :, : self.winners]
        ranks = torch.arange(order.shape[2], 0, -1, dtype=x.dtype, device=x.device)
        shares = (ranks / ranks.norm()).view(-1, *[1] * (x.ndim - 2)).expand_as(order)
        return _through_winners(torch.zeros_like(u).scatter(2, order, shares), u).flatten(1, 2)


class Rectify(nn.Module):
    """A graded activation for both polarities: max(±u − threshold, 0) ^ power. It doubles the channels, + first."""

    def __init__(self, threshold: float = 0.0, power: int = 1) -> None:
        super().__init__()
        if power not in (1, 2):
            raise InputError(f"power={power} is not valid; use 1 or 2")
        self.threshold, self.power = threshold, power

    def extra_repr(self) -> str:
        return f"threshold={self.threshold}, power={self.power}"

    def forward(self, x: Tensor) -> Tensor:
        return kernels.reference.rectify(x, self.threshold, self.power)
