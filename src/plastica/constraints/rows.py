"""Constraints on each unit's weights together: a length, a sum, or a number of synapses."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from plastica.constraints.base import Constraint, Projected, require, tolerance, widened
from plastica.constraints.ranges import few_synapses


def _unless_close(error: Tensor, w: Tensor, moved: Tensor) -> Tensor:
    """`moved`, but for the rows of `w` that obey already: rounding must not change weights that are only reloaded."""
    return torch.where(error.abs() <= tolerance(w) / 4, w.flatten(1), moved.to(w.dtype)).view(w.shape)


@dataclass(frozen=True)
class UnitNorm(Projected):
    """Each unit's weights have length 1."""

    def nearest(self, w: Tensor) -> Tensor:
        rows = w.flatten(1).double() if w.is_cpu else widened(w.flatten(1))
        length = rows.norm(dim=1, keepdim=True)
        return _unless_close(length - 1, w, torch.where(length > 0, rows / length, rows.shape[1] ** -0.5))

    def pull_back(self, gradient: Tensor, theta: Tensor, w: Tensor) -> Tensor:
        return gradient - w * (gradient * w).sum(tuple(range(1, w.ndim)), keepdim=True)

    def contains(self, w: Tensor) -> bool:
        return bool(((w.flatten(1).cpu().double().norm(dim=1) - 1).abs() <= tolerance(w)).all())


@dataclass(frozen=True)
class Simplex(Projected):
    """Each unit's weights are probabilities: w = max(θ − τ, 0), with the τ that makes them sum to 1."""

    @property
    def interval(self) -> tuple[float, float]:
        return 0, 1

    def nearest(self, w: Tensor) -> Tensor:
        rows = widened(w.flatten(1))
        error = (rows.sum(1, keepdim=True) - 1).abs() + (rows < 0).any(1, keepdim=True)
        rows = rows - rows.amax(1, keepdim=True)
        counts = torch.arange(1, rows.shape[1] + 1, device=w.device)
        tau = ((rows.sort(descending=True).values.cumsum(1) - 1) / counts).amax(1, keepdim=True)
        return _unless_close(error, w, F.normalize((rows - tau).clamp_min(0), p=1))

    def pull_back(self, gradient: Tensor, theta: Tensor, w: Tensor) -> Tensor:
        """Less its mean under w, so that an optimiser that rescales each entry still sees which ones to favour."""
        return gradient - (gradient * w).sum(tuple(range(1, w.ndim)), keepdim=True)

    def initial(self, normal: Tensor) -> Tensor:
        return few_synapses(normal)

    def contains(self, w: Tensor) -> bool:
        return bool((w >= 0).all() and ((w.flatten(1).cpu().double().sum(1) - 1).abs() <= tolerance(w)).all())


def _largest(rows: Tensor, count: int) -> Tensor:
    """Zeros, but for the `count` largest magnitudes along the last axis."""
    places = rows.abs().topk(min(count, rows.shape[-1]), sorted=False).indices
    return torch.zeros_like(rows).scatter(-1, places, rows.gather(-1, places))


@dataclass(frozen=True)
class TopK(Constraint):
    """Each unit keeps its `k` largest weights; a `k` under 1 is a share of its inputs. The others go on learning in θ,
    and can come back."""

    k: float

    def __post_init__(self) -> None:
        require(0 < self.k < 1 or (self.k >= 1 and self.k % 1 == 0), self, "give a whole number, or a share under 1")

    def nearest(self, w: Tensor) -> Tensor:
        count = int(self.k) if self.k >= 1 else max(1, math.floor(self.k * w[0].numel() + 1e-9))
        return _largest(w.flatten(1), count).view(w.shape)


@dataclass(frozen=True)
class NOfM(Constraint):
    """At most `n` weights in each run of `m` inputs are not zero. In a filter, the runs go along the channels."""

    n: int = 2
    m: int = 4

    def __post_init__(self) -> None:
        whole = isinstance(self.n, int) and isinstance(self.m, int)
        require(whole and 1 <= self.n <= self.m, self, "give whole numbers with 1 ≤ n ≤ m")

    def nearest(self, w: Tensor) -> Tensor:
        last = w.movedim(1, -1)
        rows = last.flatten(1)
        runs = F.pad(rows, (0, -rows.shape[1] % self.m)).unflatten(1, (-1, self.m))
        return _largest(runs, self.n).flatten(1)[:, : rows.shape[1]].reshape(last.shape).movedim(-1, 1)
