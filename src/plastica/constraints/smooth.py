"""Constraints where θ is not a weight: the paper's tanh and parabola (Ghiassirad et al. 2019), and a user's own K."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from plastica.constraints.base import Constraint, require, tolerance, upcast
from plastica.constraints.ranges import Bounded, round_down, sparse_init

TANH_THETA_LIMIT = 2.65
MIN_SLOPE = 0.25


@dataclass(frozen=True)
class Smooth(Constraint):
    """A constraint whose θ is not itself a weight. A subclass defines `weight` and `inverse`."""

    def nearest(self, w: Tensor) -> Tensor:
        return self.weight(self.inverse(w))

    def pull_back(self, gradient: Tensor, theta: Tensor, w: Tensor) -> Tensor:
        return torch.func.vjp(self.weight, theta)[1](gradient)[0]

    def contains(self, w: Tensor) -> bool:
        low, high = self.interval
        return bool((w.isfinite() & (w >= low) & (w <= high)).all())


@dataclass(frozen=True)
class Tanh(Smooth):
    """Bound weights smoothly: w = limit · tanh(θ / limit).

    So that no weight sticks, |w| stays within 99 % of the limit, and the slope that θ gets stays above a quarter.

    Parameters
    ----------
    limit : float, default=1
        The bound on |w|.

    Examples
    --------
    >>> constraints.Tanh().nearest(torch.tensor([[0.5, 7.0]]))
    tensor([[0.5000, 0.9901]])
    """

    limit: float = 1.0

    def __post_init__(self) -> None:
        require(0 < self.limit < math.inf, self, "give a limit above 0")

    @property
    def theta_limit(self) -> float:
        return TANH_THETA_LIMIT * self.limit

    @property
    def interval(self) -> tuple[float, float]:
        return Bounded(self.limit).interval

    def weight(self, theta: Tensor) -> Tensor:
        return (theta / self.limit).tanh() * round_down(self.limit, theta.dtype)

    def pull_back(self, gradient: Tensor, theta: Tensor, w: Tensor) -> Tensor:
        return gradient * (1 - (w / self.limit).square()).clamp_min(MIN_SLOPE)

    def inverse(self, w: Tensor) -> Tensor:
        edge = math.tanh(TANH_THETA_LIMIT)
        return ((upcast(w) / self.limit).clamp(-edge, edge).atanh() * self.limit).to(w.dtype)


@dataclass(frozen=True)
class NegativeQuadratic(Smooth):
    """Keep weights negative as w = −(|θ| − 1)² / 2, our reading of the paper's damaged formula.

    Prefer `Negative`: here the slope vanishes at w = 0, so weights of the wrong sign start at −0.00005, and weight
    decay on θ makes |w| grow.

    Examples
    --------
    >>> constraints.NegativeQuadratic().weight(torch.tensor([[3.0]]))
    tensor([[-2.]])
    """

    SIGN: ClassVar[int] = -1

    @property
    def interval(self) -> tuple[float, float]:
        return (-math.inf, 0) if self.SIGN < 0 else (0, math.inf)

    def weight(self, theta: Tensor) -> Tensor:
        return (theta.abs() - 1).square() * (self.SIGN / 2)

    def inverse(self, w: Tensor) -> Tensor:
        gap = torch.where(self.SIGN * w > 0, (2 * w.abs()).sqrt(), 0.01)
        return torch.where(gap < 1, 1 - gap, 1 + gap)

    def initial_weights(self, normal: Tensor) -> Tensor:
        return self.SIGN * sparse_init(normal)


@dataclass(frozen=True)
class PositiveQuadratic(NegativeQuadratic):
    """Keep weights positive as w = (|θ| − 1)² / 2, the mirror image of `NegativeQuadratic`.

    Examples
    --------
    >>> constraints.PositiveQuadratic().weight(torch.tensor([[3.0]]))
    tensor([[2.]])
    """

    SIGN: ClassVar[int] = 1


@dataclass(frozen=True)
class Custom(Smooth):
    """Compute weights with your own function: w = `function`(θ).

    Parameters
    ----------
    function : callable
        K, from a tensor to one of the same shape.
    undo : callable, optional
        Its inverse, from any weights to a θ. A projection, such as rounding, needs none.
    straight_through : bool, optional
        Whether gradients skip `function`. By default they do if it has no useful derivative, like rounding.

    Examples
    --------
    >>> layer = plastica.constrain(nn.Linear(2, 1), constraints.Custom(lambda w: (w * 64).round() / 64))
    >>> layer.weight.sum().backward()
    >>> layer.free_weight.grad
    tensor([[1., 1.]])
    """

    function: Callable[[Tensor], Tensor]
    undo: Callable[[Tensor], Tensor] | None = None
    straight_through: bool | None = None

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
        if self.straight_through is None:
            return replace(self, straight_through=not self._has_useful_derivative(theta))
        return self

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _has_useful_derivative(self, theta: Tensor) -> bool:
        """Return whether the derivative predicts how K changes over random steps near `theta`.

        A test for zero would miss a quantiser whose scale follows θ. With Δ = K(θ + d/2) − K(θ − d/2), an exact J
        gives Δ·Jd = Δ·Δ, and a straight-through one written into K gives Δ·d. A quarter of the smaller is enough.
        """
        generator, size = torch.Generator().manual_seed(0), float(theta.detach().abs().mean()) or 1.0
        sums = torch.zeros(3, dtype=torch.float64)
        for _ in range(min(128, math.ceil(4096 / theta.numel()))):
            offset, step = size * torch.randn(2, *theta.shape, generator=generator).to(theta)
            point, step = theta.detach() + offset, step / 5
            change = (self.weight(point + step / 2) - self.weight(point - step / 2)).detach().nan_to_num(0, 0, 0)
            try:
                (slope,) = torch.autograd.grad(self.weight(point.requires_grad_()), point, change)
            except RuntimeError:  # K leaves autograd, through integers or NumPy
                return False
            pairs = (slope, step), (change, change), (change, step)
            sums += torch.stack([(a.cpu().double() * b.cpu()).nansum() for a, b in pairs])
        return bool(sums[0] > sums[1:].abs().min() / 4)

    def contains(self, w: Tensor) -> bool:
        return torch.allclose(self.nearest(w), w, rtol=10 * tolerance(w), atol=tolerance(w))
