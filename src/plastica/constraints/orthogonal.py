"""Orthogonal weights, by descent along the manifold itself."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from plastica.constraints.base import Projected, tolerance, upcast

BLOCK = 128
"""Rows are taken this many at a time, so that nearly all the work is in matrix products."""
MIN_PIVOT = 0.7
"""A row that keeps less of its length than this is too far from orthogonal for one pass in float32."""


@dataclass(frozen=True)
class Orthogonal(Projected):
    """Keep the rows of the (units, rest) weight matrix orthonormal, or its columns where those are fewer.

    K is Gram-Schmidt on the rows, and θ is set to K(θ) after each step. There its gradient is G − S W, where S is the
    lower half of G Wᵀ, mirrored. K ignores θ's size, so weight decay does no harm. A θ far from the manifold takes
    the polar decomposition instead, which gives the nearest point.

    Examples
    --------
    >>> w = plastica.constrain(nn.Linear(8, 4), constraints.Orthogonal()).weight
    >>> torch.allclose(w @ w.T, torch.eye(4), atol=1e-5)
    True
    """

    def nearest(self, w: Tensor) -> Tensor:
        if self.contains(w):
            return w.clone()
        left, _, right = torch.linalg.svd(w.flatten(1).cpu().double().nan_to_num(), full_matrices=False)
        return (left @ right).view(w.shape).to(w.dtype).to(w.device)

    def inverse(self, w: Tensor) -> Tensor:
        return self.nearest(w)

    def weight(self, theta: Tensor) -> Tensor:
        x = _as_wide_matrix(theta)
        w, drift = torch.empty_like(x), x.new_zeros(())
        for done, own in _blocks(len(x)):
            overlap = x[own] @ w[done].T
            rest = torch.addmm(x[own], overlap, w[done], alpha=-1)
            gram = rest @ rest.T
            lower, failed = torch.linalg.cholesky_ex(gram)
            sound = (failed == 0) & (lower.diagonal() > MIN_PIVOT * x[own].norm(dim=1)).all()
            w[own] = torch.linalg.solve_triangular(lower.T, rest.T, upper=True, left=False).T
            gram.diagonal().sub_(1)
            drift = torch.where(sound, drift.maximum(torch.cat([overlap, gram], 1).abs_().max()), torch.nan)
        # The only synchronisation with a GPU.
        if math.isnan(most := float(drift)):
            return self.nearest(theta)
        # Rounding must not change weights that are only reloaded.
        return theta.clone() if most <= tolerance(theta) / 2 else _reshape_like(w, theta)

    def pull_back(self, gradient: Tensor, theta: Tensor, w: Tensor) -> Tensor:
        g, x = _as_wide_matrix(gradient), _as_wide_matrix(w)
        slope = g.clone()
        for done, own in _blocks(len(x)):
            product = g[own] @ x[: own.stop].T
            product[:, own] = product[:, own].tril() + product[:, own].tril(-1).T
            slope[own].addmm_(product, x[: own.stop], alpha=-1)
            slope[done].addmm_(product[:, done].T, x[own], alpha=-1)
        return _reshape_like(slope, gradient)

    def contains(self, w: Tensor) -> bool:
        x = _as_wide_matrix(w).cpu().double()
        return bool((x @ x.T - torch.eye(len(x))).abs().max() <= tolerance(w))


def _as_wide_matrix(w: Tensor) -> Tensor:
    """Return `w` as the matrix whose rows are to be orthonormal."""
    matrix = upcast(w.flatten(1))
    return matrix.T if len(matrix) > matrix.shape[1] else matrix


def _reshape_like(matrix: Tensor, like: Tensor) -> Tensor:
    return (matrix if len(matrix) == len(like) else matrix.T).reshape(like.shape).to(like.dtype)


def _blocks(rows: int) -> list[tuple[slice, slice]]:
    """Return, for each block of rows, the slice of all earlier rows and its own."""
    return [(slice(start), slice(start, start + BLOCK)) for start in range(0, rows, BLOCK)]
