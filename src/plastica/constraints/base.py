"""What every constraint can do: w = K(θ), its slope, its inverse and its membership test."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from plastica.errors import InputError


class Codes(NamedTuple):
    """Weights as integers: w = scale · (lowest + stride · code), with codes from 0 to levels − 1."""

    codes: Tensor
    levels: int
    lowest: int
    stride: int
    scale: float


@dataclass(frozen=True)
class Constraint:
    """A set of allowed weights. Every method takes tensors of (units, inputs, *taps).

    A subclass needs only `nearest`. K is then that projection, and gradients pass straight through it.
    """

    def nearest(self, w: Tensor) -> Tensor:
        """The allowed point nearest to `w`, as a new tensor."""
        raise NotImplementedError

    def weight(self, theta: Tensor) -> Tensor:
        """K(θ)"""
        return self.nearest(theta)

    def pull_back(self, gradient: Tensor, theta: Tensor, w: Tensor) -> Tensor:
        """θ's gradient, from w's."""
        return gradient

    def inverse(self, w: Tensor) -> Tensor:
        """A θ whose K is the allowed point nearest to `w`."""
        return w

    def settle(self, theta: Tensor) -> Tensor:
        """K(θ), once θ has been brought back, in place, from wherever an optimiser has left it."""
        if (reach := self.reach) < math.inf:
            theta.clamp_(-reach, reach)
        return self.weight(theta)

    @property
    def reach(self) -> float:
        """How far θ may go from zero. Further out, a weight would take too long to come back."""
        return math.inf

    @property
    def interval(self) -> tuple[float, float]:
        """The lowest and highest allowed value."""
        return -math.inf, math.inf

    def within(self, low: float, high: float) -> Self:
        """This constraint, for weights that an earlier one in a chain keeps from `low` to `high`."""
        return self

    def fitted(self, w: Tensor) -> Self:
        """This constraint, with whatever it leaves open chosen to suit `w`."""
        return self

    def initial(self, normal: Tensor) -> Tensor:
        """Weights from which a network trains, made from normal draws of variance 1 / fan-in."""
        return normal

    def contains(self, w: Tensor) -> bool:
        """Whether `w` obeys."""
        return bool(w.isfinite().all()) and torch.equal(self.nearest(w), w)

    def codes(self, w: Tensor) -> list[Codes] | None:
        """Obedient weights as integers, in blocks of units that share a scale; None if they stay float."""
        return None


@dataclass(frozen=True)
class Projected(Constraint):
    """Projected descent: θ itself goes back to the nearest allowed point after each step, so none strays."""

    def settle(self, theta: Tensor) -> Tensor:
        w = self.weight(theta)
        theta.copy_(w)
        return w


def widened(w: Tensor) -> Tensor:
    """In float32 at least."""
    return w if w.element_size() >= 4 else w.float()


def tolerance(w: Tensor) -> float:
    """For the constraints that no floating-point number can meet exactly."""
    return max(1e-5, 2 * torch.finfo(w.dtype).eps)


def require(holds: bool, constraint: object, remedy: str) -> None:
    if not holds:
        raise InputError(f"{constraint} is not valid; {remedy}")
