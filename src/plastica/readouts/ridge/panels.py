"""Symmetric and triangular matrices as panels of their lower half: half the memory, and half the arithmetic.

A panel holds a run of rows, from column 0 to the end of its diagonal block. All the work is in matrix products.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from plastica import distributed
from plastica.kernels.reference import add_gram

ROWS = 512
MIN_SHARED_WORK = 3e8
type Panels = list[Tensor]


def zeros(size: int, like: Tensor) -> Panels:
    return [like.new_zeros(min(ROWS, size - start), min(start + ROWS, size)) for start in range(0, size, ROWS)]


def span(panel: Tensor) -> slice:
    """Return a panel's rows, which are also the columns of its diagonal block."""
    return slice(panel.shape[1] - len(panel), panel.shape[1])


def gram(x: Tensor) -> Panels:
    """Return xᵀx, not rounded, for an x that every process holds."""
    panels = zeros(x.shape[1], x)
    with distributed.single_process(x.numel() * x.shape[1] < MIN_SHARED_WORK):
        add_gram(panels, x[distributed.shard(len(x))], 1)
        return list(map(distributed.all_reduce, panels))


def diagonal(panels: Panels) -> Tensor:
    return torch.cat([panel[:, span(panel)].diagonal() for panel in panels])


def cholesky(panels: Iterable[Tensor], ridge: float) -> Panels | None:
    """Return L with L Lᵀ = A + ridge · I, or None where rounding leaves that indefinite. It overwrites A."""
    lower: Panels = []
    for panel in panels:
        done, block = panel[:, : span(panel).start], panel[:, span(panel)]
        block.diagonal().add_(ridge)
        _substitute_sharded(lower, done)
        factor, failed = torch.linalg.cholesky_ex(block.sub_(*gram(done.T)))
        if distributed.broadcast(bool(failed)):
            return None
        block.copy_(factor)
        lower.append(panel)
    return lower


def _substitute(lower: Panels, rows: Tensor) -> Tensor:
    """rows ← rows L⁻ᵀ"""
    for panel in lower:
        part = span(panel)
        rest = torch.addmm(rows[:, part], rows[:, : part.start], panel[:, : part.start].T, alpha=-1)
        rows[:, part] = torch.linalg.solve_triangular(panel[:, part].T, rest, upper=True, left=False)
    return rows


def _substitute_sharded(lower: Panels, rows: Tensor) -> Tensor:
    """Run `_substitute` on rows that every process holds. Nearly all of a factorisation's work is here."""
    if distributed.world_size() > 1 and rows.numel() * rows.shape[1] > MIN_SHARED_WORK:
        return rows.copy_(distributed.map_shards(lambda part: _substitute(lower, rows[part]), len(rows)))
    return _substitute(lower, rows)


def half_solve(lower: Panels, rows: Tensor) -> Tensor:
    """Return L⁻¹ x for each of this process's rows x. The dot product of two is xᵀ (L Lᵀ)⁻¹ y."""
    return _substitute(lower, rows.clone())


def solve(lower: Panels, right: Tensor) -> Tensor:
    """Return (L Lᵀ)⁻¹ right."""
    rows = _substitute_sharded(lower, right.T.clone(memory_format=torch.contiguous_format))
    for panel in reversed(lower):
        part = span(panel)
        rows[:, part] = torch.linalg.solve_triangular(panel[:, part], rows[:, part], upper=False, left=False)
        rows[:, : part.start].addmm_(rows[:, part], panel[:, : part.start], alpha=-1)
    return rows.T
