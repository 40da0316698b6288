"""Symmetric and triangular matrices as panels of their lower half: half the memory, and half the arithmetic.

A panel holds a run of rows, from column 0 to the end of its diagonal block. All the work is in matrix products.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from plastica import ranks
from plastica.kernels.reference import add_gram

ROWS = 512
WORK_WORTH_SHARING = 3e8
type Panels = list[Tensor]


def zeros(size: int, like: Tensor) -> Panels:
    return [like.new_zeros(min(ROWS, size - start), min(start + ROWS, size)) for start in range(0, size, ROWS)]


def span(panel: Tensor) -> slice:
    """A panel's rows, which are also the columns of its diagonal block."""
    return slice(panel.shape[1] - len(panel), panel.shape[1])


def gram(x: Tensor) -> Panels:
    """xᵀx, not rounded, for an x that every process holds."""
    panels = zeros(x.shape[1], x)
    with ranks.alone(x.numel() * x.shape[1] < WORK_WORTH_SHARING):
        add_gram(panels, x[ranks.share(len(x))], 1)
        return list(map(ranks.total, panels))


def diagonal(panels: Panels) -> Tensor:
    return torch.cat([panel[:, span(panel)].diagonal() for panel in panels])


def cholesky(panels: Iterable[Tensor], ridge: float) -> Panels | None:
    """L with L Lᵀ = A + ridge · I, or None where rounding leaves that matrix indefinite. It overwrites A."""
    lower: Panels = []
    for panel in panels:
        done, block = panel[:, : span(panel).start], panel[:, span(panel)]
        block.diagonal().add_(ridge)
        _substitute_together(lower, done)
        factor, failed = torch.linalg.cholesky_ex(block.sub_(*gram(done.T)))
        if ranks.first(bool(failed)):
            return None
        block.copy_(factor)
        lower.append(panel)
    return lower


def _substitute(lower: Panels, rows: Tensor) -> Tensor:
    """rows ← rows L⁻ᵀ"""
    for panel in lower:
        own = span(panel)
        rest = torch.addmm(rows[:, own], rows[:, : own.start], panel[:, : own.start].T, alpha=-1)
        rows[:, own] = torch.linalg.solve_triangular(panel[:, own].T, rest, upper=True, left=False)
    return rows


def _substitute_together(lower: Panels, rows: Tensor) -> Tensor:
    """For rows that every process holds. Nearly all of a factorisation's work is here, so they share it."""
    if ranks.size() > 1 and rows.numel() * rows.shape[1] > WORK_WORTH_SHARING:
        return rows.copy_(ranks.by_rows(lambda own: _substitute(lower, rows[own]), len(rows)))
    return _substitute(lower, rows)


def half_solve(lower: Panels, rows: Tensor) -> Tensor:
    """L⁻¹ x for each of this process's rows x. The dot product of two is xᵀ (L Lᵀ)⁻¹ y."""
    return _substitute(lower, rows.clone())


def solve(lower: Panels, right: Tensor) -> Tensor:
    """(L Lᵀ)⁻¹ right"""
    rows = _substitute_together(lower, right.T.clone(memory_format=torch.contiguous_format))
    for panel in reversed(lower):
        own = span(panel)
        rows[:, own] = torch.linalg.solve_triangular(panel[:, own], rows[:, own], upper=False, left=False)
        rows[:, : own.start].addmm_(rows[:, own], panel[:, : own.start], alpha=-1)
    return rows.T
