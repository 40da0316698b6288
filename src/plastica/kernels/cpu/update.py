"""The learning step on the filters, one filter at a time while it is in the cache."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from plastica.kernels.cpu.geometry import as_weight, filter_rows, segments
from plastica.kernels.cpu.simd import peek
from plastica.kernels.cpu.threads import kernel, ranges, run, threads_for
from plastica.kernels.reference import NEGLIGIBLE
from plastica.kernels.sparse import Sparse
from plastica.kernels.window import Window


@kernel
def _sort_by_winner(won: np.ndarray, units: int) -> tuple[np.ndarray, np.ndarray]:
    """Unit k won the (sample, position) pairs in places[bounds[k]:bounds[k + 1]]."""
    bounds = np.zeros(units + 2, np.int64)
    for unit in won.flat:
        bounds[unit + 2] += 1
    for unit in range(2, units + 2):
        bounds[unit] += bounds[unit - 1]
    places = np.empty((won.size, 2), np.int32)
    for sample in range(won.shape[0]):
        for position in range(won.shape[1]):
            slot = won[sample, position] + 1
            places[bounds[slot], 0], places[bounds[slot], 1] = sample, position
            bounds[slot] += 1
    return places, bounds


@kernel
def _add_ones(index: np.ndarray, starts: np.ndarray, runs: np.ndarray, places: np.ndarray, total: np.ndarray) -> None:
    stretch = len(total) // len(runs)
    for place in range(len(places)):
        sample, position = np.uint32(places[place, 0]), np.uint32(places[place, 1])
        ones, cells = np.int64(sample) * index.shape[1], np.int64(sample) * starts.shape[1]
        for segment in range(len(runs)):
            shift = runs[segment, position, 2] + segment * stretch
            begin, end = runs[segment, position, 0], runs[segment, position, 1]
            for one in range(ones + peek(starts, cells + begin), ones + peek(starts, cells + end)):
                total[np.uint64(peek(index, one) + shift)] += np.float32(1)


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
    first: int,
    last: int,
    index: np.ndarray,
    starts: np.ndarray,
    runs: np.ndarray,
    places: np.ndarray,
    bounds: np.ndarray,
    filters: np.ndarray,
    rate: float,
) -> None:
    total = np.zeros(filters.shape[1], np.float32)
    for unit in range(first, last):
        if bounds[unit] < bounds[unit + 1]:
            _add_ones(index, starts, runs, places[bounds[unit] : bounds[unit + 1]], total)
            _move_one(filters[unit], total, rate)


@kernel
def _move_dense(filters: np.ndarray, sums: np.ndarray, wins: np.ndarray, rate: float) -> None:
    for unit in range(len(filters)):
        if wins[unit]:
            _move_one(filters[unit], sums[unit].copy(), rate)


@dataclass(frozen=True)
class WonPatches:
    """The patch sums of a binary map, kept as the map and its winners: far smaller than the weights."""

    x: Sparse
    won: np.ndarray
    window: Window
    units: int

    def to_dense(self) -> torch.Tensor:
        runs = segments(self.x.channels, self.x.grid, self.window)
        places, bounds = _sort_by_winner(self.won, self.units)
        sums = np.zeros((self.units, math.prod(self.window.size) * self.x.channels), np.float32)
        for unit, total in enumerate(sums):
            _add_ones(self.x.index, self.x.starts, runs, places[bounds[unit] : bounds[unit + 1]], total)
        return as_weight(sums, self.window)


def move(weight: torch.Tensor, sums: torch.Tensor | WonPatches, wins: torch.Tensor, rate: float) -> None:
    filters = filter_rows(weight)
    if isinstance(sums, WonPatches):
        x, runs = sums.x, segments(sums.x.channels, sums.x.grid, sums.window)
        arguments = x.index, x.starts, runs, *_sort_by_winner(sums.won, len(filters)), filters, rate
        threads = threads_for(50 * sums.won.size * len(runs) + filters.size / 4)
        run(lambda span: _move_sparse(*span, *arguments), ranges(len(filters), 4 * threads), threads)
    else:
        _move_dense(filters, filter_rows(sums), wins.numpy(), rate)
    if filters.ctypes.data == weight.data_ptr():
        torch.autograd.graph.increment_version(weight)
    else:
        weight.copy_(torch.from_numpy(filters).view(weight.movedim(1, -1).shape).movedim(-1, 1))
