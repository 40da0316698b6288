"""Activations. Among winners, ties go to the lowest channel, and gradients pass through those that win."""

import torch
from torch import Tensor, nn

from plastica import kernels
from plastica.errors import InputError
from plastica.kernels import Map
from plastica.nn.fusion import Walk, is_unchanged
from plastica.nn.layer import Layer
from plastica.nn.pooling import MaxPool


def _through_winners(strength: Tensor, u: Tensor) -> Tensor:
    """Return `strength` in value, with the gradient of `strength · u`."""
    return strength + strength * (u - u.detach()) if u.requires_grad else strength


class WinnerTakesAll(Layer):
    """1 for the largest channel at each position, and 0 for the rest.

    Parameters
    ----------
    groups : int, default 1
        The number of equal runs of channels, each with its own winner.

    Examples
    --------
    >>> WinnerTakesAll()(torch.tensor([[1.0, 5.0, 2.0]]))
    tensor([[0., 1., 0.]])
    """

    def __init__(self, groups: int = 1) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, x: Tensor) -> Tensor:
        u = x.unflatten(1, (self.groups, -1))
        return _through_winners(torch.zeros_like(u).scatter(2, u.argmax(2, keepdim=True), 1.0), u).flatten(1, 2)


class WinnersShareAll(Layer):
    """The k largest channels at each position get k, k − 1, …, 1, scaled to unit norm. The output is dense.

    Parameters
    ----------
    winners : int
        k.
    groups : int, default 1
        The number of equal runs of channels, each with its own winners.

    Examples
    --------
    >>> WinnersShareAll(2)(torch.tensor([[1.0, 5.0, 2.0]]))
    tensor([[0.0000, 0.8944, 0.4472]])
    """

    def __init__(self, winners: int, groups: int = 1) -> None:
        super().__init__()
        if winners < 1:
            raise InputError(f"there cannot be {winners} winners; ask for at least 1")
        self.winners, self.groups = winners, groups

    def forward(self, x: Tensor) -> Tensor:
        u = x.unflatten(1, (self.groups, -1))
        order = u.argsort(dim=2, descending=True, stable=True)[:, :, : self.winners]
        ranks = torch.arange(order.shape[2], 0, -1, dtype=x.dtype, device=x.device)
        shares = (ranks / ranks.norm()).view(-1, *[1] * (x.ndim - 2)).expand_as(order)
        return _through_winners(torch.zeros_like(u).scatter(2, order, shares), u).flatten(1, 2)


class Rectify(Layer):
    """Both polarities, max(±u − threshold, 0) ^ power. It doubles the channels, + first.

    Parameters
    ----------
    threshold : float, default 0
    power : {1, 2}, default 1

    Examples
    --------
    >>> Rectify(0.5)(torch.tensor([[2.0, -1.0]]))
    tensor([[1.5000, 0.0000, 0.0000, 0.5000]])
    """

    def __init__(self, threshold: float = 0.0, power: int = 1) -> None:
        super().__init__()
        if power not in (1, 2):
            raise InputError(f"power={power} is not valid; use 1 or 2")
        self.threshold, self.power = threshold, power

    def forward(self, x: Tensor) -> Tensor:
        return kernels.reference.rectify(x, self.threshold, self.power)


class Triangle(Layer):
    """What each channel has above the mean of all channels: max(u − mean u, 0) ^ power (Coates et al. 2011).

    Parameters
    ----------
    power : float, default 1
        The exponent.

    Examples
    --------
    >>> Triangle(2)(torch.tensor([[0.0, 1.0, 5.0]]))
    tensor([[0., 0., 9.]])
    """

    def __init__(self, power: float = 1.0) -> None:
        super().__init__()
        self.power = power

    def forward(self, x: Tensor) -> Tensor:
        return self._raised(x - x.mean(1, keepdim=True))

    def _raised(self, x: Tensor) -> Tensor:
        # The floor keeps the gradient of a root finite.
        return x.relu() if self.power == 1 else x.relu() * x.clamp_min(1e-12) ** (self.power - 1)

    def _fused(self, x: Map, walk: Walk, following: list[nn.Module]) -> Map:
        """Pool first, if a max pooling follows: that leaves far fewer values to raise."""
        x = (x := kernels.dense(x)) - x.mean(1, keepdim=True)
        return self._raised(following.pop(0)(x) if following and is_unchanged(following[0], MaxPool) else x)
