"""Constraints on each unit's weights together: a norm, a sum, or a number of nonzero weights."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from plastica.constraints.base import Constraint, Projected, require, tolerance, upcast
from plastica.constraints.ranges import sparse_init


def _unless_close(error: Tensor, w: Tensor, moved: Tensor) -> Tensor:
    """Return `moved`, but keep the rows of `w` with a small `error`, so that reloading changes no weight."""
    return torch.where(error.abs() <= tolerance(w) / 4, w.flatten(1), moved.to(w.dtype)).view(w.shape)


@dataclass(frozen=True)
class UnitNorm(Projected):
    """Scale each unit's weights to Euclidean norm 1.

    Examples
    --------
    >>> constraints.UnitNorm().nearest(torch.tensor([[3.0, 4.0]]))
    tensor([[0.6000, 0.8000]])
    """

    def nearest(self, w: Tensor) -> Tensor:
        rows = w.flatten(1).double() if w.is_cpu else upcast(w.flatten(1))
        length = rows.norm(dim=1, keepdim=True)
        return _unless_close(length - 1, w, torch.where(length > 0, rows / length, rows.shape[1] ** -0.5))

    def pull_back(self, gradient: Tensor, theta: Tensor, w: Tensor) -> Tensor:
        return gradient - w * (gradient * w).sum(tuple(range(1, w.ndim)), keepdim=True)

    def contains(self, w: Tensor) -> bool:
        return bool(((w.flatten(1).cpu().double().norm(dim=1) - 1).abs() <= tolerance(w)).all())


@dataclass(frozen=True)
class Simplex(Projected):
    """Keep each unit's weights probabilities: w = max(θ − τ, 0), with the τ that makes them sum to 1.

    Examples
    --------
    >>> constraints.Simplex().nearest(torch.tensor([[1.0, 0.5, -1.0]]))
    tensor([[0.7500, 0.2500, 0.0000]])
    """

    @property
    def interval(self) -> tuple[float, float]:
        return 0, 1

    def nearest(self, w: Tensor) -> Tensor:
        rows = upcast(w.flatten(1))
        error = (rows.sum(1, keepdim=True) - 1).abs() + (rows < 0).any(1, keepdim=True)
        rows = rows - rows.amax(1, keepdim=True)
        counts = torch.arange(1, rows.shape[1] + 1, device=w.device)
        tau = ((rows.sort(descending=True).values.cumsum(1) - 1) / counts).amax(1, keepdim=True)
        return _unless_close(error, w, F.normalize((rows - tau).clamp_min(0), p=1))

    def pull_back(self, gradient: Tensor, theta: Tensor, w: Tensor) -> Tensor:
        """Return the gradient less its mean under w, so that Adam and its kind still see which entries to favour."""
        return gradient - (gradient * w).sum(tuple(range(1, w.ndim)), keepdim=True)

    def initial_weights(self, normal: Tensor) -> Tensor:
        return sparse_init(normal)

    def contains(self, w: Tensor) -> bool:
        return bool((w >= 0).all() and ((w.flatten(1).cpu().double().sum(1) - 1).abs() <= tolerance(w)).all())


def _keep_largest(rows: Tensor, count: int) -> Tensor:
    """Return `rows` with all but the `count` largest magnitudes along the last axis set to zero."""
    indices = rows.abs().topk(min(count, rows.shape[-1]), sorted=False).indices
    return torch.zeros_like(rows).scatter(-1, indices, rows.gather(-1, indices))


@dataclass(frozen=True)
class TopK(Constraint):
    """Keep each unit's `k` largest weights. The others are zero, but go on learning in θ and can come back.

    Parameters
    ----------
    k : int or float
        A number of weights, or under 1 a share of the unit's inputs.

    Examples
    --------
    >>> constraints.TopK(2).nearest(torch.tensor([[1.0, -3.0, 2.0]]))
    tensor([[ 0., -3.,  2.]])
    """

    k: float

    def __post_init__(self) -> None:
        require(0 < self.k < 1 or (self.k >= 1 and self.k % 1 == 0), self, "give a whole number, or a share under 1")

    def nearest(self, w: Tensor) -> Tensor:
        count = int(self.k) if self.k >= 1 else max(1, math.floor(self.k * w[0].numel() + 1e-9))
        return _keep_largest(w.flatten(1), count).view(w.shape)


@dataclass(frozen=True)
class NOfM(Constraint):
    """Keep the `n` largest weights in each group of `m` inputs (N:M sparsity).

    Parameters
    ----------
    n : int, default=2
        The most nonzero weights in a group.
    m : int, default=4
        The size of a group. In a convolution, groups run along the channels.

    Examples
    --------
    >>> constraints.NOfM(1, 2).nearest(torch.tensor([[1.0, 2.0, 4.0, 3.0]]))
    tensor([[0., 2., 4., 0.]])
    """

    n: int = 2
    m: int = 4

    def __post_init__(self) -> None:
        whole = isinstance(self.n, int) and isinstance(self.m, int)
        require(whole and 1 <= self.n <= self.m, self, "give whole numbers with 1 ≤ n ≤ m")

    def nearest(self, w: Tensor) -> Tensor:
        last = w.movedim(1, -1)
        rows = last.flatten(1)
        runs = F.pad(rows, (0, -rows.shape[1] % self.m)).unflatten(1, (-1, self.m))
        return _keep_largest(runs, self.n).flatten(1)[:, : rows.shape[1]].reshape(last.shape).movedim(-1, 1)
