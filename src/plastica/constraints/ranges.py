"""Bounds and signs. Every weight keeps the slope 1, on the boundary too, and weight decay shrinks it as usual."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

import torch
from torch import Tensor

from plastica.constraints.base import Projected, require

INITIAL_NONZEROS = 4
"""The nonzero weights that a one-signed unit starts with. With all of them, every unit would compute the same mean."""


@lru_cache
def round_down(limit: float, dtype: torch.dtype) -> float:
    """Return the largest number of that type that is not above `limit`."""
    rounded = torch.tensor(limit, dtype=dtype, device="cpu")
    return float(rounded if float(rounded) <= limit else rounded.nextafter(torch.zeros_like(rounded)))


def sparse_init(normal: Tensor) -> Tensor:
    """Return the largest few of each unit's draws, as magnitudes that sum to 1."""
    rows = normal.flatten(1).abs()
    rows = rows * (rows >= rows.topk(min(INITIAL_NONZEROS, math.ceil(rows.shape[1] / 2))).values[:, -1:])
    return (rows / rows.sum(1, keepdim=True)).view(normal.shape)


def signed_energy(w: Tensor) -> Tensor:
    """Return Σ w·|w| for each input. Its sign is the one that moves that input's weights least."""
    w = w.cpu().double()
    return (w * w.abs()).transpose(0, 1).flatten(1).sum(1)


@dataclass(frozen=True)
class Bounded(Projected):
    """Clip weights to ±`limit`. `Tanh` is the smooth form.

    Parameters
    ----------
    limit : float, default=1
        The bound on |w|.

    Examples
    --------
    >>> constraints.Bounded(2).nearest(torch.tensor([[-3.0, 1.0]]))
    tensor([[-2.,  1.]])
    """

    limit: float = 1.0

    def __post_init__(self) -> None:
        require(0 < self.limit < math.inf, self, "give a limit above 0")

    @property
    def interval(self) -> tuple[float, float]:
        return -self.limit, self.limit

    def nearest(self, w: Tensor) -> Tensor:
        limit = round_down(self.limit, w.dtype)
        return w.clamp(-limit, limit)


@dataclass(frozen=True)
class Positive(Projected):
    """Clip weights to w ≥ 0.

    Examples
    --------
    >>> constraints.Positive().nearest(torch.tensor([[-3.0, 1.0]]))
    tensor([[0., 1.]])
    """

    @property
    def interval(self) -> tuple[float, float]:
        return 0, math.inf

    def nearest(self, w: Tensor) -> Tensor:
        return w.clamp_min(0)

    def initial_weights(self, normal: Tensor) -> Tensor:
        return sparse_init(normal)


@dataclass(frozen=True)
class Negative(Projected):
    """Clip weights to w ≤ 0.

    Examples
    --------
    >>> constraints.Negative().nearest(torch.tensor([[-3.0, 1.0]]))
    tensor([[-3.,  0.]])
    """

    @property
    def interval(self) -> tuple[float, float]:
        return -math.inf, 0

    def nearest(self, w: Tensor) -> Tensor:
        return w.clamp_max(0)

    def initial_weights(self, normal: Tensor) -> Tensor:
        return -sparse_init(normal)


@dataclass(frozen=True)
class Dale(Projected):
    """Give all the weights from one input neuron or channel one fixed sign (Dale's law).

    By default each input takes the sign that moves its weights least. In an RNN, GRU or LSTM, a neuron has the same
    sign in every gate and matrix that it feeds.

    Parameters
    ----------
    inhibitory : float, optional
        The share of negative inputs, evenly spaced: with 0.2 every fifth, in every layer alike.
    signs : sequence or torch.Tensor, optional
        1 or −1 for each input.

    Examples
    --------
    >>> constraints.Dale(0.5).nearest(torch.tensor([[1.0, -2.0, -3.0, -4.0]]))
    tensor([[ 1., -2.,  0., -4.]])
    """

    inhibitory: float | None = None
    signs: Sequence[float] | Tensor | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        require(self.inhibitory is None or 0 <= self.inhibitory <= 1, self, "give a share from 0 to 1")

    def fitted(self, w: Tensor) -> Self:
        if self.signs is not None:
            signs = torch.as_tensor(self.signs)
            fits = signs.shape == w.shape[1:2] and bool((signs.abs() == 1).all())
            require(fits, self, f"give 1 or -1 for each of the {w.shape[1]} inputs")
            inhibits = signs < 0
        elif self.inhibitory is not None:
            inhibits = (torch.arange(w.shape[1] + 1).double() * self.inhibitory + 1e-9).floor().diff() > 0
        else:
            inhibits = signed_energy(w) < 0
        return replace(self, signs=(1 - 2 * inhibits.float()).to(w.device))

    def _signs(self, w: Tensor) -> Tensor:
        signs = self.fitted(w).signs if self.signs is None else self.signs
        return torch.as_tensor(signs).to(w).view(-1, *[1] * (w.ndim - 2))

    def nearest(self, w: Tensor) -> Tensor:
        signs = self._signs(w)
        return (w * signs).clamp_min_(0).mul_(signs)

    def initial_weights(self, normal: Tensor) -> Tensor:
        """Return weights of which half are zero, with excitation and inhibition in balance."""
        signs = self._signs(normal)
        share = float((signs < 0).float().mean())
        if share in (0, 1):
            return signs * sparse_init(normal)
        gains = torch.where(signs < 0, -(((1 - share) / share) ** 0.5), (share / (1 - share)) ** 0.5)
        return 2**0.5 * normal.clamp_min(0) * gains
