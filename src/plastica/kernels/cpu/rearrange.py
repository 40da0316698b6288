"""Pooling, cropping, splitting, joining and flattening of binary maps, on their indices."""

import math
from functools import reduce

import numpy as np

from plastica.kernels.cpu.geometry import segments
from plastica.kernels.cpu.simd import peek, successor
from plastica.kernels.cpu.threads import kernel, run_ranges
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
    runs: np.ndarray,
    low: int,
    high: int,
    out_index: np.ndarray,
    out_starts: np.ndarray,
) -> None:
    seen = np.full(channels, -1, np.int64)
    channel = np.empty(index.shape[1], np.uint32)
    found = np.empty(out_index.shape[1] + 1, np.int32)
    for sample in range(first, last):
        for one in range(starts[sample, -1]):
            channel[one] = np.uint32(index[sample, one]) % np.uint32(channels)
        count, cells = 0, sample * starts.shape[1]
        for position in range(runs.shape[1]):
            stamp, origin = sample * runs.shape[1] + position, position * (high - low) - low
            for segment in range(len(runs)):
                one, end = (
                    peek(starts, cells + runs[segment, position, 0]),
                    peek(starts, cells + runs[segment, position, 1]),
                )
                while one < end:
                    # Always write and sometimes keep: a branch here would be unpredictable.
                    c = peek(channel, one)
                    found[np.uint64(count)] = origin + c
                    count += (seen[c] != stamp) & (c >= low) & (c < high)
                    seen[c] = stamp
                    one = successor(one)
            out_starts[sample, position + 1] = count
        for one in range(count):
            out_index[sample, one] = found[one]


def unite(x: Sparse, window: Window, low: int, high: int) -> Sparse:
    """The union of the ones in each window, keeping channels `low` up to `high`."""
    per_cell = min(high - low, x.per_cell * math.prod(window.size))
    out = Sparse.empty(len(x), high - low, window.output(x.grid), per_cell)
    runs = segments(x.channels, x.grid, window)
    run_ranges(
        _unite, len(x), 8 * out.index.size, x.index, x.starts, x.channels, runs, low, high, out.index, out.starts
    )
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


def flatten(x: Sparse) -> Sparse:
    """One cell that holds every feature, in the order of `torch.flatten`."""
    cells = math.prod(x.grid)
    cell = x.index // x.channels
    index = (x.index - cell * x.channels) * cells + cell
    return Sparse(index, np.ascontiguousarray(x.starts[:, [0, -1]]), x.channels * cells, ())


def average(a: Sparse, b: Sparse) -> Sparse:
    """Of two flat maps."""
    both = concatenate([a, b])
    return Sparse(both.index % a.channels, both.starts, a.channels, (), value=0.5)
