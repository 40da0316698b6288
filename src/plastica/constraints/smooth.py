"""Constraints where θ is not a weight: the paper's tanh and parabola (Ghiassirad et al. 2019), and a user's own K."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor

from plastica.constraints.base import Constraint, require, tolerance, widened
from plastica.constraints.ranges import Bounded, below, few_synapses

TANH_REACH = 2.65
LEAST_SLOPE = 0.25


@dataclass(frozen=True)
class Smooth(Constraint):
    """A subclass gives `weight` and `inverse`."""

    def nearest(self, w: Tensor) -> Tensor:
        return self.weight(self.inverse(w))

    def pull_back(self, gradient: Tensor, theta: Tensor, w: Tensor) -> Tensor:
        return torch.func.vjp(self.weight, theta)[1](gradient)[0]

    def contains(self, w: Tensor) -> bool:
        low, high = self.interval
        return bool((w.isfinite() & (w >= low) & (w <= high)).all())


@dataclass(frozen=True)
class Tanh(Smooth):
    """w = limit · tanh(θ / limit). So that no weight sticks, |w| stays within 99 % of the limit, and the slope
    that θ gets stays above a quarter."""

    limit: float = 1.0

    def __post_init__(self) -> None:
        require(0 < self.limit < math.inf, self, "give a limit above 0")

    @property
    def reach(self) -> float:
        return TANH_REACH * self.limit

    @property
    def interval(self) -> tuple[float, float]:
        return Bounded(self.limit).interval

    def weight(self, theta: Tensor) -> Tensor:
        return (theta / self.limit).tanh() * below(self.limit, theta.dtype)

    def pull_back(self, gradient: Tensor, theta: Tensor, w: Tensor) -> Tensor:
        return gradient * (1 - (w / self.limit).square()).clamp_min(LEAST_SLOPE)

    def inverse(self, w: Tensor) -> Tensor:
        edge = math.tanh(TANH_REACH)
        return ((widened(w) / self.limit).clamp(-edge, edge).atanh() * self.limit).to(w.dtype)


@dataclass(frozen=True)
class NegativeQuadratic(Smooth):
    """w = −(|θ| − 1)² / 2, our reading of the paper's damaged formula. Prefer `Negative`: here the slope vanishes at
    w = 0, so weights of the wrong sign start at −0.00005, and weight decay on θ makes |w| grow."""

    SIGN: ClassVar[int] = -1

    @property
    def interval(self) -> tuple[float, float]:
        return (-math.inf, 0) if self.SIGN < 0 else (0, math.inf)

    def weight(self, theta: Tensor) -> Tensor:
        return (theta.abs() - 1).square() * (self.SIGN / 2)

    def inverse(self, w: Tensor) -> Tensor:
        gap = torch.where(self.SIGN * w > 0, (2 * w.abs()).sqrt(), 0.01)
        return torch.where(gap < 1, 1 - gap, 1 + gap)

    def initial(self, normal: Tensor) -> Tensor:
        return self.SIGN * few_synapses(normal)


@dataclass(frozen=True)
class PositiveQuadratic(NegativeQuadratic):
    """w = (|θ| − 1)² / 2, the twin of `NegativeQuadratic`."""

    SIGN: ClassVar[int] = 1


@dataclass(frozen=True)
class Custom(Smooth):
    """w = `function`(θ). `undo` takes any weights to a θ; a projection, such as rounding, needs none.

    Gradients follow `function`, or with `straight_through` they pass it by.
    """

    function: Callable[[Tensor], Tensor]
    undo: Callable[[Tensor], Tensor] | None = None
    straight_through: bool = False

    def weight(self, theta: Tensor) -> Tensor:
        return self.function(theta.clone())

    def pull_back(self, gradient: Tensor, theta: Tensor, w: Tensor) -> Tensor:
        return gradient if self.straight_through else super().pull_back(gradient, theta, w)

    def inverse(self, w: Tensor) -> Tensor:
        return w if self.undo is None else self.undo(w.clone())

    def fitted(self, w: Tensor) -> Self:
        theta = self.inverse(w)
        require(bool(theta.isfinite().all()), self, "`undo` must give finite values for any weight")
        start = self.weight(theta)
        require(start.shape == w.shape, self, "the function must keep the weight's shape")
        require(self.contains(start), self, "the function is no projection, so give its inverse as `undo`")
        return self

    def contains(self, w: Tensor) -> bool:
        return torch.allclose(self.nearest(w), w, rtol=10 * tolerance(w), atol=tolerance(w))
