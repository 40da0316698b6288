"""The winner search on a binary map: screen all units in 7 bits, then settle among those left in float32."""

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros

from plastica.kernels.cpu.patches import Patches, patches_of, prefetch_patch, sort_by_unit
from plastica.kernels.cpu.screening import TILE, screen
from plastica.kernels.cpu.simd import peek, successor
from plastica.kernels.cpu.threads import inlined, kernel, run_ranges, scratch
from plastica.kernels.cpu.tiles import for_each_tile, new_table
from plastica.kernels.geometry import filter_rows
from plastica.kernels.sparse import Sparse
from plastica.kernels.window import Window

CONTESTS = 32768
"""Rivals gathered before they are settled. The more, the more often a filter is still in the cache."""


@inlined
def _exact(columns: np.ndarray, begin: int, end: int, filters: np.ndarray, origin: int) -> np.float32:
    a = b = c = d = np.float32(0)
    while begin + 3 < end:
        a += peek(filters, origin + peek(columns, begin))
        b += peek(filters, origin + peek(columns, begin + 1))
        c += peek(filters, origin + peek(columns, begin + 2))
        d += peek(filters, origin + peek(columns, begin + 3))
        begin = successor(begin + 3)
    while begin < end:
        a += peek(filters, origin + peek(columns, begin))
        begin = successor(begin)
    return (a + b) + (c + d)


@kernel
def _settle(
    first: int,
    last: int,
    patches: Patches,
    filters: np.ndarray,
    bias: np.ndarray,
    limits: np.ndarray,
    near: np.ndarray,
    won: np.ndarray,
) -> None:
    """Merge the tiles' shortlists. Where several units are left, sum their own weights, a filter at a time."""
    columns, _, bounds, blocks, _, _ = patches
    units, size = filters.shape
    rivals, contests = np.empty(CONTESTS + units + 1, np.int32), np.empty(CONTESTS + units + 1, np.int64)
    best = np.full(last - first, -np.inf, np.float32)
    count = 0
    for patch in range(first, last):
        floor = np.float32(-np.inf)
        for tile in range(len(limits)):
            floor = max(floor, limits[tile, patch, 0])
        before = count
        for tile in range(len(limits)):
            if limits[tile, patch, 1] >= floor:
                bits = near[tile, patch]
                while bits:
                    rivals[count], contests[count] = tile * TILE + trailing_zeros(bits), patch
                    count += rivals[count] < units
                    bits &= bits - 1
        won[patch] = rivals[before] if count > before else 0
        count -= count == before + 1
        if count >= CONTESTS or patch == last - 1:
            # In order of unit, so the lowest index wins a tie.
            order = sort_by_unit(rivals[:count], units)[0]
            for turn, place in enumerate(order):
                prefetch_patch(patches, contests[order[min(turn + 2, count - 1)]])
                unit, p = rivals[place], contests[place]
                score = _exact(columns, bounds[p * blocks], bounds[(p + 1) * blocks], filters, unit * size) + bias[unit]
                if score > best[p - first]:
                    best[p - first], won[p] = score, unit
            count = 0


def winners(x: Sparse, weight: torch.Tensor, window: Window, biases: np.ndarray) -> np.ndarray:
    filters, patches = filter_rows(weight), patches_of(x, window)
    tiles = -(-len(filters) // TILE)
    limits = scratch("limits", (len(biases), tiles, patches.total, 2), np.float32)
    near = scratch("near", limits.shape[:-1], np.int64)
    padded = biases.take(np.arange(tiles * TILE), axis=1, mode="clip")

    def screen_tile(first: int, last: int, units: slice) -> None:
        table = new_table(patches, np.uint16)
        partial = scratch("sums", (last - first if patches.blocks > 1 else 0, TILE), np.float32)
        tile, bias = units.start // TILE, padded[:, units].copy()
        screen(first, last, tile, patches, filters[units], bias, table, partial, limits, near)

    for_each_tile(screen_tile, patches, len(filters), TILE)
    won = np.empty((len(biases), patches.total), np.int32)
    for row, bias in enumerate(biases):
        run_ranges(
            _settle, patches.total, 2 * len(patches.columns), patches, filters, bias, limits[row], near[row], won[row]
        )
    return won
