"""The patches of a binary map, as lists of the filter columns that they switch on."""

import math
from typing import NamedTuple

import numpy as np

from plastica.kernels.cpu.simd import load, peek, poke, prefetch, splat, store, successor
from plastica.kernels.cpu.threads import inlined, kernel, run_ranges
from plastica.kernels.geometry import segments
from plastica.kernels.sparse import Sparse
from plastica.kernels.window import Window

BLOCK_COLUMNS = 4096
"""Filter columns in a block, at most, where the window allows: a table of them must stay in the L2 cache."""
SKEW = 131
"""Table rows for every 128 columns. One channel's taps are usually a power of two apart and would evict each other
from the L1 cache; skipping a row now and then spreads them over its sets."""
COPY_WORDS = 32
"""Copied at once: 64 ones in 16 bits. Most runs are shorter."""


class Patches(NamedTuple):
    """Patch p has its ones in `columns[bounds[p * blocks]:bounds[(p + 1) * blocks]]`, a block after another."""

    columns: np.ndarray
    rows: np.ndarray
    """For each of `columns`, its row in its block's table, as an offset in steps of 8 bytes."""
    bounds: np.ndarray
    blocks: int
    width: int
    """Columns in a block."""
    longest: int
    """The most ones in any block of any patch."""

    @property
    def total(self) -> int:
        return (len(self.bounds) - 1) // self.blocks


@kernel
def _bounds(starts: np.ndarray, runs: np.ndarray, per_block: int, bounds: np.ndarray) -> int:
    """Fills `bounds`, and returns the most ones in any block."""
    total, slot, longest = 0, 0, 1
    for sample in range(len(starts)):
        cells = sample * starts.shape[1]
        for position in range(runs.shape[1]):
            for first in range(0, len(runs), per_block):
                segment = first
                while segment < min(first + per_block, len(runs)):
                    run = 3 * (segment * runs.shape[1] + position)
                    total += peek(starts, cells + peek(runs, run + 1)) - peek(starts, cells + peek(runs, run))
                    segment = successor(segment)
                longest = max(longest, total - peek(bounds, slot))
                slot += 1
                poke(bounds, slot, total)
    return longest


@inlined
def row_of(column: int) -> int:
    """The table row of a block's column."""
    return column * SKEW >> 7


@kernel
def _fill(
    first: int, last: int, index: np.ndarray, starts: np.ndarray, runs: np.ndarray, stretch: int, patches: Patches
) -> None:
    columns, rows, bounds, blocks, width, _ = patches
    lanes = 4 * COPY_WORDS // index.itemsize
    out, limit = bounds[first * runs.shape[1] * blocks], bounds[last * runs.shape[1] * blocks]
    for sample in range(first, last):
        ones, cells = sample * index.shape[1], sample * starts.shape[1]
        for position in range(runs.shape[1]):
            block_start = 0
            for segment in range(len(runs)):
                block_start += width * (segment * stretch >= block_start + width)
                shift = runs[segment, position, 2] + segment * stretch
                one = ones + peek(starts, cells + runs[segment, position, 0])
                end = ones + peek(starts, cells + runs[segment, position, 1])
                stop = out + end - one
                if stop + lanes <= limit and end + lanes <= index.size:
                    # Whole vectors: the next run overwrites the excess. The sums are right modulo the type's range.
                    while out < stop:
                        column = load(index, one, COPY_WORDS)
                        column = column + splat(shift, column)
                        own = column - splat(block_start, column)
                        store(columns, out, column)
                        store(rows, out, (own + (own * splat(SKEW - 128, own) >> splat(7, own))) * splat(8, own))
                        one, out = one + lanes, successor(out + lanes - 1)
                else:
                    for done in range(end - one):
                        columns[out + done] = peek(index, one + done) + shift
                        rows[out + done] = 8 * row_of(columns[out + done] - block_start)
                out = stop


def patches_of(x: Sparse, window: Window) -> Patches:
    """Listed once for each map and window, then shared by the search and the update."""
    if window not in x.memo:
        runs = segments(x.channels, x.grid, window)
        size = math.prod(window.size) * x.channels
        stretch = size // len(runs)
        per_block = min(len(runs), max(1, BLOCK_COLUMNS // stretch))
        blocks = -(-len(runs) // per_block)
        bounds = np.zeros(len(x) * runs.shape[1] * blocks + 1, np.int64)
        longest = _bounds(x.starts, runs, per_block, bounds)
        narrow = size <= 2**16 and stretch <= BLOCK_COLUMNS
        columns, rows = np.empty((2, bounds[-1] + 3), np.uint16 if narrow else np.uint32)
        x.memo[window] = patches = Patches(columns, rows, bounds, blocks, per_block * stretch, longest)
        run_ranges(_fill, len(x), len(columns) / 2, x.index.astype(columns.dtype), x.starts, runs, stretch, patches)
    return x.memo[window]


@inlined
def prefetch_patch(patches: Patches, patch: int) -> None:
    """Start to fetch the head of a patch's list, which will soon be visited out of order."""
    begin = peek(patches.bounds, patch * patches.blocks)
    for line in range(6):
        prefetch(patches.columns, begin + 32 * line)


@kernel
def sort_by_unit(units: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort: unit k stands at the places `order[ends[k]:ends[k + 1]]` of `units`."""
    ends = np.zeros(count + 2, np.int64)
    for unit in units:
        ends[unit + 2] += 1
    for unit in range(2, count + 2):
        ends[unit] += ends[unit - 1]
    order = np.empty(len(units), np.int64)
    for place, unit in enumerate(units):
        order[ends[unit + 1]] = place
        ends[unit + 1] += 1
    return order, ends
