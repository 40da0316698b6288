"""The learning step on the filters, one filter at a time while it is in the cache."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from plastica.kernels.cpu.patches import Patches, patches_of, prefetch_patch, sort_by_unit
from plastica.kernels.cpu.simd import peek, successor
from plastica.kernels.cpu.threads import kernel, ranges, run, threads_for
from plastica.kernels.geometry import filter_rows
from plastica.kernels.reference import NEGLIGIBLE
from plastica.kernels.sparse import Sparse
from plastica.kernels.window import Window


@kernel
def count_wins(won: np.ndarray, units: int) -> np.ndarray:
    counts = np.zeros(units, np.int64)
    for unit in won:
        counts[np.uint32(unit)] += 1
    return counts


@kernel
def _add_ones(patches: Patches, won: np.ndarray, total: np.ndarray) -> None:
    columns, _, bounds, blocks, _, _ = patches
    for turn, patch in enumerate(won):
        prefetch_patch(patches, won[min(turn + 2, len(won) - 1)])
        one, end = bounds[patch * blocks], bounds[(patch + 1) * blocks]
        while one < end:
            total[peek(columns, one)] += np.float32(1)
            one = successor(one)


@kernel
def _move_one(w: np.ndarray, total: np.ndarray, rate: float) -> None:
    """w ← normalise(w + rate · total), and total ← 0."""
    squares = np.float32(0)
    for i in range(len(w)):
        total[i] = w[i] + np.float32(rate) * total[i]
        squares += total[i] * total[i]
    scale = np.float32(1 / max(math.sqrt(squares), 1e-12))
    for i in range(len(w)):
        value = total[i] * scale
        w[i] = value if abs(value) > np.float32(NEGLIGIBLE) else np.float32(0)
        total[i] = 0


@kernel
def _move_sparse(
    first: int, last: int, patches: Patches, order: np.ndarray, ends: np.ndarray, filters: np.ndarray, rate: float
) -> None:
    total = np.zeros(filters.shape[1], np.float32)
    for unit in range(first, last):
        if ends[unit] < ends[unit + 1]:
            _add_ones(patches, order[ends[unit] : ends[unit + 1]], total)
            _move_one(filters[unit], total, rate)


@kernel
def _move_dense(filters: np.ndarray, sums: np.ndarray, wins: np.ndarray, rate: float) -> None:
    for unit in range(len(filters)):
        if wins[unit]:
            _move_one(filters[unit], sums[unit].copy(), rate)


@dataclass(frozen=True)
class WonPatches:
    """The patch sums of a binary map, kept as the patches and their winners: far smaller than the weights."""

    x: Sparse
    won: np.ndarray
    """(samples, positions)"""
    window: Window
    units: int

    def with_rows(self, change: Callable[[np.ndarray], np.ndarray]) -> WonPatches:
        return replace(self, x=self.x.with_rows(change), won=change(self.won))

    def by_unit(self) -> tuple[Patches, np.ndarray, np.ndarray]:
        order, ends = sort_by_unit(self.won.ravel(), self.units)
        return patches_of(self.x, self.window), order, ends

    def to_dense(self) -> torch.Tensor:
        patches, order, ends = self.by_unit()
        sums = np.zeros((self.units, *self.window.size, self.x.channels), np.float32)
        for unit, total in enumerate(sums):
            _add_ones(patches, order[ends[unit] : ends[unit + 1]], total.ravel())
        return torch.from_numpy(sums).movedim(-1, 1)


def move(weight: torch.Tensor, sums: torch.Tensor | WonPatches, wins: torch.Tensor, rate: float | torch.Tensor) -> None:
    filters, rate = filter_rows(weight), float(rate)
    if isinstance(sums, WonPatches):
        arguments = *sums.by_unit(), filters, rate
        threads = threads_for(2 * len(arguments[0].columns) + filters.size / 4)
        run(lambda span: _move_sparse(*span, *arguments), ranges(len(filters), 2 * threads), threads)
    else:
        _move_dense(filters, filter_rows(sums.float()), wins.numpy(), rate)
    if filters.ctypes.data == weight.data_ptr():
        torch.autograd.graph.increment_version(weight)
    else:
        weight.copy_(torch.from_numpy(filters).view(weight.movedim(1, -1).shape).movedim(-1, 1))
