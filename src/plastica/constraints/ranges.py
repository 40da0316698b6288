"""A bound or a sign. Every weight keeps the slope 1, on the boundary too, and weight decay shrinks it as usual."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

import torch
from torch import Tensor

from plastica.constraints.base import Projected, require

FIRST_SYNAPSES = 4
"""How many inputs a one-signed unit starts with. With all of them, every unit would compute the same mean."""


@lru_cache
def below(limit: float, dtype: torch.dtype) -> float:
    """The largest number of that type that is not above `limit`."""
    rounded = torch.tensor(limit, dtype=dtype, device="cpu")
    return float(rounded if float(rounded) <= limit else rounded.nextafter(torch.zeros_like(rounded)))


def few_synapses(normal: Tensor) -> Tensor:
    """The largest few of each unit's draws, as magnitudes that sum to 1."""
    rows = normal.flatten(1).abs()
    rows = rows * (rows >= rows.topk(min(FIRST_SYNAPSES, math.ceil(rows.shape[1] / 2))).values[:, -1:])
    return (rows / rows.sum(1, keepdim=True)).view(normal.shape)


@dataclass(frozen=True)
class Bounded(Projected):
    """|w| ≤ `limit`, by clipping. `Tanh` is the smooth form."""

    limit: float = 1.0

    def __post_init__(self) -> None:
        require(0 < self.limit < math.inf, self, "give a limit above 0")

    @property
    def interval(self) -> tuple[float, float]:
        return -self.limit, self.limit

    def nearest(self, w: Tensor) -> Tensor:
        limit = below(self.limit, w.dtype)
        return w.clamp(-limit, limit)


@dataclass(frozen=True)
class Positive(Projected):
    """w ≥ 0"""

    @property
    def interval(self) -> tuple[float, float]:
        return 0, math.inf

    def nearest(self, w: Tensor) -> Tensor:
        return w.clamp_min(0)

    def initial(self, normal: Tensor) -> Tensor:
        return few_synapses(normal)


@dataclass(frozen=True)
class Negative(Projected):
    """w ≤ 0"""

    @property
    def interval(self) -> tuple[float, float]:
        return -math.inf, 0

    def nearest(self, w: Tensor) -> Tensor:
        return w.clamp_max(0)

    def initial(self, normal: Tensor) -> Tensor:
        return -few_synapses(normal)


@dataclass(frozen=True)
class Dale(Projected):
    """Dale's law: all the weights from one input neuron or channel have one sign, which never changes.

    With an `inhibitory` share, such as 0.2, every fifth input inhibits, in every layer alike. `signs` gives each
    input's sign outright. With neither, each input takes the sign that moves its weights least.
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
            inhibits = ((wide := w.cpu().double()) * wide.abs()).transpose(0, 1).flatten(1).sum(1) < 0
        return replace(self, signs=(1 - 2 * inhibits.float()).to(w.device))

    def _signs(self, w: Tensor) -> Tensor:
        signs = self.fitted(w).signs if self.signs is None else self.signs
        return torch.as_tensor(signs).to(w).view(-1, *[1] * (w.ndim - 2))

    def nearest(self, w: Tensor) -> Tensor:
        signs = self._signs(w)
        return (w * signs).clamp_min_(0).mul_(signs)

    def initial(self, normal: Tensor) -> Tensor:
        """Half the synapses, with excitation and inhibition in balance."""
        signs = self._signs(normal)
        share = float((signs < 0).float().mean())
        if share in (0, 1):
            return signs * few_synapses(normal)
        gains = torch.where(signs < 0, -(((1 - share) / share) ** 0.5), (share / (1 - share)) ** 0.5)
        return 2**0.5 * normal.clamp_min(0) * gains
