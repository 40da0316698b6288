"""The base classes of constraints: w = K(θ), its gradient, its inverse and its membership test."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from plastica.errors import InputError


class Codes(NamedTuple):
    """A block of weights as integers: w = scale · (lowest + stride · code), with codes from 0 to levels − 1."""

    codes: Tensor
    levels: int
    lowest: int
    stride: int
    scale: float


@dataclass(frozen=True)
class Constraint:
    """Base class of constraints, each of which is a set of allowed weights.

    A subclass needs only `nearest`. K is then that projection, and gradients pass straight through it. Every method
    takes tensors of shape (units, inputs, *kernel).

    Examples
    --------
    >>> class Whole(constraints.Constraint):
    ...     def nearest(self, w):
    ...         return w.round()
    >>> constraints.check(plastica.constrain(nn.Linear(4, 2), Whole()))
    {'weight': True}
    """

    def nearest(self, w: Tensor) -> Tensor:
        """Return the allowed weights nearest to `w`, as a new tensor."""
        raise NotImplementedError

    def weight(self, theta: Tensor) -> Tensor:
        """Return K(θ)."""
        return self.nearest(theta)

    def pull_back(self, gradient: Tensor, theta: Tensor, w: Tensor) -> Tensor:
        """Return the gradient with respect to θ, given the one with respect to w."""
        return gradient

    def inverse(self, w: Tensor) -> Tensor:
        """Return a θ whose K is the allowed point nearest to `w`."""
        return w

    def project_(self, theta: Tensor) -> Tensor:
        """Move θ back into its range after an optimiser step, in place, and return K(θ)."""
        if (theta_limit := self.theta_limit) < math.inf:
            theta.clamp_(-theta_limit, theta_limit)
        return self.weight(theta)

    @property
    def theta_limit(self) -> float:
        """The bound on |θ|. Further out, a weight would take too many steps to change."""
        return math.inf

    @property
    def interval(self) -> tuple[float, float]:
        """The lowest and highest allowed weight."""
        return -math.inf, math.inf

    def restricted_to(self, low: float, high: float) -> Self:
        """Return this constraint for weights that an earlier link of a chain keeps from `low` to `high`."""
        return self

    def fitted(self, w: Tensor) -> Self:
        """Return this constraint with its open settings, such as Dale's signs, chosen to suit `w`."""
        return self

    def initial_weights(self, normal: Tensor) -> Tensor:
        """Return weights from which a network trains, made from normal draws of variance 1 / fan-in."""
        return normal

    def contains(self, w: Tensor) -> bool:
        """Return whether `w` satisfies the constraint."""
        return bool(w.isfinite().all()) and torch.equal(self.nearest(w), w)

    def codes(self, w: Tensor) -> list[Codes] | None:
        """Return allowed weights as integers, in blocks of units that share a scale; None if they stay float."""
        return None


@dataclass(frozen=True)
class Projected(Constraint):
    """A constraint trained by projected descent: θ is set to the nearest allowed point after each step."""

    def project_(self, theta: Tensor) -> Tensor:
        w = self.weight(theta)
        theta.copy_(w)
        return w


def upcast(w: Tensor) -> Tensor:
    """Return `w` in float32, unless its type is at least that wide."""
    return w if w.element_size() >= 4 else w.float()


def tolerance(w: Tensor) -> float:
    """Return the error allowed in `w`'s type for constraints that floating point cannot meet exactly."""
    return max(1e-5, 2 * torch.finfo(w.dtype).eps)


def require(holds: bool, constraint: object, remedy: str) -> None:
    if not holds:
        raise InputError(f"{constraint} is not valid; {remedy}")
