"""Pooling, cropping, splitting, joining and flattening of binary maps, on their indices."""

import math
from functools import reduce

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros

from plastica.kernels.cpu.simd import peek, successor
from plastica.kernels.cpu.threads import kernel, run_ranges
from plastica.kernels.geometry import window_cells
from plastica.kernels.sparse import Sparse
from plastica.kernels.window import Window


@kernel
def _index_winners(won: np.ndarray, units: int, index: np.ndarray, starts: np.ndarray) -> None:
    for sample in range(len(won)):
        for cell in range(won.shape[1]):
            index[sample, cell] = cell * units + won[sample, cell]
            starts[sample, cell + 1] = cell + 1


def one_hot(won: np.ndarray, units: int) -> Sparse:
    out = Sparse.empty(len(won), units, won.shape[1:], per_cell=1)
    _index_winners(won.reshape(out.index.shape), units, out.index, out.starts)
    return out


@kernel
def _unite(
    first: int,
    last: int,
    index: np.ndarray,
    starts: np.ndarray,
    channels: int,
    windows: np.ndarray,
    low: int,
    high: int,
    out_index: np.ndarray,
    out_starts: np.ndarray,
) -> None:
    """Each cell becomes a bit mask, so that a union is an OR."""
    cells, words, taps = starts.shape[1] - 1, (high - low + 63) // 64, windows.shape[1]
    masks = np.empty((words, cells + 1), np.int64)
    for sample in range(first, last):
        masks[:] = 0
        for cell in range(cells):
            one, end = peek(starts, sample * (cells + 1) + cell), peek(starts, sample * (cells + 1) + cell + 1)
            while one < end:
                channel = peek(index, sample * index.shape[1] + one) - cell * channels - low
                if 0 <= channel < high - low:
                    masks[channel >> 6, cell] |= 1 << (channel & 63)
                one = successor(one)
        count = np.uint64(0)
        for position in range(len(windows)):
            for word in range(words):
                bits = 0
                for tap in range(taps):
                    bits |= peek(masks, word * (cells + 1) + peek(windows, position * taps + tap))
                while bits:
                    out_index[np.uint64(sample), count] = position * (high - low) + 64 * word + trailing_zeros(bits)
                    count += np.uint64(1)
                    bits &= bits - 1
            out_starts[np.uint64(sample), position + 1] = count


def unite(x: Sparse, window: Window, low: int, high: int) -> Sparse:
    """The union of the ones in each window, keeping channels `low` up to `high`."""
    per_cell = min(high - low, x.per_cell * math.prod(window.size))
    out = Sparse.empty(len(x), high - low, window.output(x.grid), per_cell)
    arguments = x.index, x.starts, x.channels, window_cells(x.grid, window), low, high, out.index, out.starts
    run_ranges(_unite, len(x), 4 * out.index.size, *arguments)
    return out


def select(x: Sparse, margins: tuple[int, ...], low: int, high: int) -> Sparse:
    """Channels `low` up to `high`, less `margins` cells at both ends of each axis."""
    ones = (1,) * len(x.grid)
    return unite(x, Window(ones, ones, tuple(-margin for margin in margins), ones), low, high)


@kernel
def _join(a: tuple, b: tuple, out_index: np.ndarray, out_starts: np.ndarray) -> None:
    (a_index, a_starts, a_channels), (b_index, b_starts, b_channels) = a, b
    for sample in range(len(out_index)):
        for cell in range(out_starts.shape[1] - 1):
            a_end, b_begin, b_end = a_starts[sample, cell + 1], b_starts[sample, cell], b_starts[sample, cell + 1]
            for one in range(a_starts[sample, cell], a_end):
                out_index[sample, one + b_begin] = a_index[sample, one] + cell * b_channels
            for one in range(b_begin, b_end):
                out_index[sample, one + a_end] = b_index[sample, one] + (cell + 1) * a_channels
            out_starts[sample, cell + 1] = a_end + b_end


def concatenate(maps: list[Sparse]) -> Sparse:
    def join(a: Sparse, b: Sparse) -> Sparse:
        out = Sparse.empty(len(a), a.channels + b.channels, a.grid, a.per_cell + b.per_cell)
        _join((a.index, a.starts, a.channels), (b.index, b.starts, b.channels), out.index, out.starts)
        return out

    return reduce(join, maps)


@kernel
def _channels_first(index: np.ndarray, starts: np.ndarray, channels: int, out: np.ndarray) -> None:
    cells = starts.shape[1] - 1
    for sample in range(len(index)):
        for cell in range(cells):
            one, end = starts[sample, cell], starts[sample, cell + 1]
            while one < end:
                out[sample, np.uint64(one)] = (index[sample, np.uint64(one)] - cell * channels) * cells + cell
                one = successor(one)


def flatten(x: Sparse) -> Sparse:
    """One cell that holds every feature, in the order of `torch.flatten`."""
    out = Sparse.empty(len(x), x.channels * math.prod(x.grid), (), x.index.shape[1])
    out.starts[:, 1] = x.starts[:, -1]
    _channels_first(x.index, x.starts, x.channels, out.index)
    return out


@kernel
def _scatter(first: int, last: int, index: np.ndarray, starts: np.ndarray, value: float, out: np.ndarray) -> None:
    for sample in range(first, last):
        out[sample] = 0
        for one in range(starts[sample, -1]):
            out[sample, np.uint32(index[sample, one])] += value


def to_dense(x: Sparse) -> torch.Tensor:
    out = np.empty((len(x), *x.grid, x.channels), np.float32)
    run_ranges(_scatter, len(x), out.size / 2, x.index, x.starts, x.value, out.reshape(len(x), -1))
    return torch.from_numpy(out).movedim(-1, 1)


def average(a: Sparse, b: Sparse) -> Sparse:
    """Of two flat maps."""
    both = concatenate([a, b])
    return Sparse(both.index % a.channels, both.starts, a.channels, (), value=0.5)
