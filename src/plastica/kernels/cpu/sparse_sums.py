"""Convolution of a binary map: each response is a sum of a few weights, with no multiplication.

Units are taken a tile at a time. One segment of the tile's filters is transposed into a table that fits the L2 cache,
with a row for each weight and a lane for each unit; a one in the input then adds one row to a register accumulator.
Tables are made afresh on every call, so none can go stale when the weights change.
"""

from collections.abc import Callable

import numpy as np
import numpy.typing as npt
import torch

from plastica.kernels.cpu.geometry import filter_rows, segments
from plastica.kernels.cpu.simd import load, peek, splat, store, transpose
from plastica.kernels.cpu.threads import inlined, kernel, ranges, run, scratch, threads_for
from plastica.kernels.sparse import Sparse
from plastica.kernels.window import Window

TILE_WORDS = 64
"""A tile is 256 bytes: 64 units in float32, 128 in int16."""
POSITIONS_PER_TASK = 16384


@inlined
def _pack(filters: np.ndarray, column: int, scale: float, table: np.ndarray) -> None:
    """table[i, k] = scale · filters[k, column + i]. Lanes past the last filter repeat it."""
    rows, lanes = table.shape
    last, size = len(filters) - 1, filters.shape[1]
    for k in range(0, lanes, 8):
        for i in range(0, rows - 7, 8):
            at = column + i
            block = transpose(
                (
                    load(filters, min(k, last) * size + at, 8),
                    load(filters, min(k + 1, last) * size + at, 8),
                    load(filters, min(k + 2, last) * size + at, 8),
                    load(filters, min(k + 3, last) * size + at, 8),
                    load(filters, min(k + 4, last) * size + at, 8),
                    load(filters, min(k + 5, last) * size + at, 8),
                    load(filters, min(k + 6, last) * size + at, 8),
                    load(filters, min(k + 7, last) * size + at, 8),
                )
            )
            for j in range(8):
                store(table, (i + j) * lanes + k, block[j] * splat(scale, block[j]))
    for i in range(rows - rows % 8, rows):
        for k in range(lanes):
            value = filters[min(k, last), column + i] * scale
            table[i, k] = value if table.itemsize == 4 else np.rint(value)


@kernel
def _tile_sums(
    index: np.ndarray,
    starts: np.ndarray,
    runs: np.ndarray,
    filters: np.ndarray,
    scale: float,
    table: np.ndarray,
    sums: np.ndarray,
) -> None:
    lanes = TILE_WORDS * 4 // table.itemsize
    for segment in range(len(runs)):
        _pack(filters, segment * len(table), np.float32(scale), table)
        out = 0
        for sample in range(len(index)):
            ones, cells = sample * index.shape[1], sample * starts.shape[1]
            for position in range(runs.shape[1]):
                begin = ones + peek(starts, cells + runs[segment, position, 0])
                end = ones + peek(starts, cells + runs[segment, position, 1])
                shift = runs[segment, position, 2]
                total = load(sums, out, TILE_WORDS) if segment else splat(0, load(table, 0, TILE_WORDS))
                for one in range(begin, end):
                    total = total + load(table, (peek(index, one) + shift) * lanes, TILE_WORDS)
                store(sums, out, total)
                out += lanes


def tile_lanes(dtype: npt.DTypeLike) -> int:
    return TILE_WORDS * 4 // np.dtype(dtype).itemsize


def tile_sums(x: Sparse, runs: np.ndarray, filters: np.ndarray, scale: float, dtype: npt.DTypeLike) -> np.ndarray:
    """scale · u for one tile of `filters`, as (patches, lanes), in a buffer that this thread's next call reuses."""
    table = scratch("table", (filters.shape[1] // len(runs), tile_lanes(dtype)), dtype)
    sums = scratch("sums", (len(x) * runs.shape[1], tile_lanes(dtype)), dtype)
    _tile_sums(x.index, x.starts, runs, filters, scale, table, sums)
    return sums


def for_each_tile(function: Callable[[slice, slice], None], x: Sparse, runs: np.ndarray, units: int, lanes: int) -> None:
    """Call `function(samples, units)` on every tile, in parallel."""
    tiles, patches = -(-units // lanes), len(x) * runs.shape[1]
    threads = threads_for(tiles * len(runs) * (100 * patches + 30 * x.channels))
    parts = max(1 if tiles % threads == 0 else -(-2 * threads // tiles), -(-patches // POSITIONS_PER_TASK))
    tasks = [(slice(*span), slice(k, k + lanes)) for k in range(0, units, lanes) for span in ranges(len(x), parts)]
    run(lambda task: function(*task), tasks, threads)


def responses(x: Sparse, weight: torch.Tensor, window: Window) -> torch.Tensor:
    filters, runs = filter_rows(weight), segments(x.channels, x.grid, window)
    u = np.empty((len(x), *window.output(x.grid), len(filters)), np.float32)

    def fill(samples: slice, units: slice) -> None:
        out = u[samples, ..., units]
        out[:] = tile_sums(x[samples], runs, filters[units], 1.0, np.float32)[:, : out.shape[-1]].reshape(out.shape)

    for_each_tile(fill, x, runs, len(filters), tile_lanes(np.float32))
    return torch.from_numpy(u).movedim(-1, 1)
