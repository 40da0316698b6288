"""The winner search on a binary map: sums in 16 bits, then an exact recheck of the near winners.

Rounding a weight to an integer is off by at most half a step, so a sum of n weights and a bias is off by at most
(n + 1) / 2 steps. A unit further than twice that behind the leader cannot win. Where more than one is left, their
sums are recomputed from the float32 weights. The step is set so that no sum can overflow: |u| ≤ ‖w‖ √n.
"""

import math

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros

from plastica.kernels.cpu.geometry import filter_rows, segments
from plastica.kernels.cpu.simd import largest, load, peek, splat, store_at_least
from plastica.kernels.cpu.sparse_sums import TILE_WORDS, for_each_tile, tile_lanes, tile_sums
from plastica.kernels.cpu.threads import kernel, run_ranges
from plastica.kernels.sparse import Sparse
from plastica.kernels.window import Window

MOST_ONES_FOR_INT16 = 400
"""With more ones than this in a patch, the rechecks cost more than float32 sums."""
INT16_MAX = 32767


@kernel
def _count_ones(starts: np.ndarray, runs: np.ndarray) -> np.ndarray:
    ones = np.zeros((len(starts), runs.shape[1]), np.int32)
    for sample in range(len(starts)):
        cells = sample * starts.shape[1]
        for segment in range(len(runs)):
            for position in range(runs.shape[1]):
                begin, end = runs[segment, position, 0], runs[segment, position, 1]
                ones[sample, position] += peek(starts, cells + end) - peek(starts, cells + begin)
    return ones


@kernel
def _fit_int16(filters: np.ndarray, biases: np.ndarray, most_ones: int) -> float:
    """The largest scale at which no sum can overflow."""
    norm, bias = 0.0, 0.0
    for unit in range(len(filters)):
        squares = np.float32(0)
        for i in range(filters.shape[1]):
            squares += filters[unit, i] * filters[unit, i]
        norm = max(norm, squares)
        for row in range(len(biases)):
            bias = max(bias, abs(biases[row, unit]))
    return (INT16_MAX - 2 * most_ones - 8) / max(1.001 * math.sqrt(norm * most_ones) + bias, 1e-20)


@kernel
def _shortlist(sums: np.ndarray, bias: np.ndarray, slack: np.ndarray, tops: np.ndarray, near: np.ndarray) -> None:
    """For each patch, the tile's best score, and a bit for each unit within `slack` of it."""
    for patch in range(len(sums)):
        scores = load(sums, patch * sums.shape[1], TILE_WORDS) + load(bias, 0, TILE_WORDS)
        top = largest(scores)
        tops[patch] = top
        store_at_least(near, patch * near.shape[1], scores, splat(top - slack[patch], scores))


@kernel
def _resolve(
    first: int,
    last: int,
    index: np.ndarray,
    starts: np.ndarray,
    runs: np.ndarray,
    filters: np.ndarray,
    bias: np.ndarray,
    slack: np.ndarray,
    steps: np.ndarray,
    tops: np.ndarray,
    near: np.ndarray,
    won: np.ndarray,
) -> None:
    """Merge the tiles' shortlists, and settle by exact sums where more than one unit is left."""
    units, size = filters.shape
    tiles, _, words = near.shape
    rivals = np.empty(tiles * words * 64, np.int64)
    columns = np.empty(size, np.uint32)
    for patch in range(first, last):
        error = slack[patch] / 2
        floor = -np.inf
        for tile in range(tiles):
            floor = max(floor, (tops[tile, patch] - error) * steps[tile])
        count = 0
        for tile in range(tiles):
            if (tops[tile, patch] + error) * steps[tile] >= floor:
                for word in range(words):
                    bits = near[tile, patch, word]
                    while bits:
                        rivals[count] = (tile * words + word) * 64 + trailing_zeros(bits)
                        count += rivals[count] < units
                        bits &= bits - 1
        won[patch] = rivals[0] if count else 0
        if count < 2:
            continue
        sample, position = divmod(patch, runs.shape[1])
        ones = 0
        for segment in range(len(runs)):
            shift = runs[segment, position, 2] + segment * (size // len(runs))
            for one in range(starts[sample, runs[segment, position, 0]], starts[sample, runs[segment, position, 1]]):
                columns[np.uint64(ones)] = peek(index, sample * index.shape[1] + one) + shift
                ones += 1
        best = -np.inf
        for rival in range(count):
            unit = rivals[rival]
            u = np.float32(0)
            for one in range(ones):
                u += peek(filters, unit * size + columns[one])
            if u + bias[unit] > best:
                best, won[patch] = u + bias[unit], unit


def winners(x: Sparse, weight: torch.Tensor, window: Window, biases: np.ndarray) -> np.ndarray:
    filters, runs = filter_rows(weight), segments(x.channels, x.grid, window)
    ones = _count_ones(x.starts, runs).ravel()
    most_ones = int(ones.max(initial=0))
    rounded = most_ones <= MOST_ONES_FOR_INT16
    dtype, slack = (np.int16, ones + np.int32(2)) if rounded else (np.float32, np.zeros_like(ones))
    lanes = tile_lanes(dtype)
    tiles = -(-len(filters) // lanes)
    steps = np.empty(tiles)
    tops = np.empty((len(biases), tiles, len(ones)), np.float32)
    near = np.empty((*tops.shape, lanes // 64), np.int64)
    padded = biases.take(np.arange(tiles * lanes), axis=1, mode="clip")

    def shortlist(samples: slice, units: slice) -> None:
        tile, patches = units.start // lanes, slice(samples.start * runs.shape[1], samples.stop * runs.shape[1])
        bias = padded[:, units].copy()
        scale = _fit_int16(filters[units], bias, most_ones) if rounded else 1.0
        steps[tile] = 1 / scale
        sums = tile_sums(x[samples], runs, filters[units], scale, dtype)
        for row, lanewise in enumerate(np.rint(bias * scale).astype(dtype) if rounded else bias):
            _shortlist(sums, lanewise, slack[patches], tops[row, tile, patches], near[row, tile, patches])

    for_each_tile(shortlist, x, runs, len(filters), lanes)
    won = np.empty((len(biases), len(ones)), np.int32)
    for row, bias in enumerate(biases):
        arguments = x.index, x.starts, runs, filters, bias, slack, steps, tops[row], near[row], won[row]
        run_ranges(_resolve, len(ones), 200 * len(ones), *arguments)
    return won
