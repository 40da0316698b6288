"""Bounds on the responses to a binary map, from 7-bit weights: a quarter of the bytes of float32.

Each filter is rounded to a ladder of its own, w ≈ low + step · q with q from 0 to 127. A weight is then off by at most
half a step, so a response to n ones lies within n · step / 2 of n · low + step · Σ q. A unit whose upper bound is
under another's lower bound cannot win. The bounds always hold; only their width depends on the weights.

A 16-bit lane holds q for two units, one in each byte. Two rows add up without a carry between the bytes.
"""

from typing import Any

import numpy as np

from plastica.kernels.cpu.patches import Patches, row_of
from plastica.kernels.cpu.simd import (
    as_floats,
    at_least,
    if_greater,
    largest,
    load,
    peek,
    peek_four,
    poke,
    rounded,
    splat,
    store,
    successor,
    transpose,
)
from plastica.kernels.cpu.threads import inlined, kernel
from plastica.kernels.cpu.tiles import ROW_WORDS, eight_columns, odd_rows

HALF = 2 * ROW_WORDS
"""16-bit lanes in a row. The low bytes are the first half of the tile's units."""
TILE = 2 * HALF
LOW, TOP, STEP, SCALE = 0, TILE, 2 * TILE, 3 * TILE
"""Offsets of the rows of a ladder. TOP is the most that a weight on the lowest rung can be."""
SLACK = 0.51
"""Half a step, and a little for float32's own rounding."""


@inlined
def _fit_ladders(filters: np.ndarray, levels: int, ladder: np.ndarray) -> None:
    size = filters.shape[1]
    for lane in range(TILE):
        unit = min(lane, len(filters) - 1)
        low = high = filters[unit, 0]
        if size >= 32:
            lows = highs = load(filters, unit * size + size - 32, 32)
            for i in range(0, size - 32, 32):
                w = load(filters, unit * size + i, 32)
                lows, highs = if_greater(lows, w, w, lows), if_greater(highs, w, highs, w)
            low, high = -largest(lows * splat(-1, lows)), largest(highs)
        else:
            for i in range(size):
                low, high = min(low, filters[unit, i]), max(high, filters[unit, i])
        spread = max(high - low, 1e-30)
        ladder[LOW + lane], ladder[STEP + lane], ladder[SCALE + lane] = low, spread / max(levels, 0.5), levels / spread
        ladder[TOP + lane] = low + SLACK * ladder[STEP + lane]


@inlined
def _rungs(filters: np.ndarray, ladder: np.ndarray, lane: int, column: int, size: int) -> Any:
    """Eight columns of one 16-bit lane, still as floats."""
    a, b = eight_columns(filters, lane, column, size), eight_columns(filters, lane + HALF, column, size)
    a = rounded((a - splat(peek(ladder, LOW + lane), a)) * splat(peek(ladder, SCALE + lane), a))
    b = rounded((b - splat(peek(ladder, LOW + HALF + lane), b)) * splat(peek(ladder, SCALE + HALF + lane), b))
    return a + b * splat(256, b)


@inlined
def _pack(filters: np.ndarray, ladder: np.ndarray, start: int, width: int, table: np.ndarray) -> None:
    size = filters.shape[1]
    width = min(width, size - start)
    for k in range(0, HALF, 8):
        for i in range(0, width - 7, 8):
            c = start + i
            q0, q1 = _rungs(filters, ladder, k, c, size), _rungs(filters, ladder, k + 1, c, size)
            q2, q3 = _rungs(filters, ladder, k + 2, c, size), _rungs(filters, ladder, k + 3, c, size)
            q4, q5 = _rungs(filters, ladder, k + 4, c, size), _rungs(filters, ladder, k + 5, c, size)
            q6, q7 = _rungs(filters, ladder, k + 6, c, size), _rungs(filters, ladder, k + 7, c, size)
            lines = transpose((q0, q1, q2, q3, q4, q5, q6, q7))
            for j in range(8):
                store(table, row_of(i + j) * HALF + k, lines[j])
    for i in range(width - width % 8, width):
        row = table[row_of(i)]
        row[:] = 0
        for lane in range(TILE):
            w = filters[min(lane, len(filters) - 1), start + i]
            row[lane % HALF] += int(np.rint((w - ladder[LOW + lane]) * ladder[SCALE + lane])) << lane // HALF * 8


@inlined
def _pair(table: np.ndarray, a: int, b: int) -> Any:
    return load(table, 4 * a, ROW_WORDS) + load(table, 4 * b, ROW_WORDS)


@inlined
def _bound(sums: Any, ones: int, ladder: np.ndarray, biases: np.ndarray, row: int, half: int) -> tuple[Any, Any]:
    """The lower and upper bounds on the scores of half a tile."""
    step = load(ladder, STEP + half, HALF)
    upper = load(biases, row * TILE + half, HALF) + splat(ones, sums) * load(ladder, TOP + half, HALF) + step * sums
    return upper - splat(np.float32(2 * SLACK) * np.float32(ones), sums) * step, upper


@kernel
def screen(
    first: int,
    last: int,
    tile: int,
    patches: Patches,
    filters: np.ndarray,
    biases: np.ndarray,
    table: np.ndarray,
    partial: np.ndarray,
    limits: np.ndarray,
    near: np.ndarray,
) -> None:
    """For each row of `biases` and each patch: the lower and upper bound on the tile's best score go to
    `limits[row, tile, patch]`, and `near[row, tile, patch]` gets a bit for each unit that could be the tile's best."""
    _, rows, bounds, blocks, width, longest = patches
    ladder = np.empty(4 * TILE, np.float32)
    # The ladders have fewer rungs where a block has so many ones that its sum could pass 16 bits.
    _fit_ladders(filters, min(127, 65535 // longest), ladder)
    for block in range(blocks):
        _pack(filters, ladder, block * width, width, table)
        for patch in range(first, last):
            end = peek(bounds, patch * blocks + block + 1)
            a, b, c, one = odd_rows(rows, peek(bounds, patch * blocks + block), end, table)
            left, right = _pair(table, a, b), load(table, 4 * c, ROW_WORDS)
            both, high = left + right, (left >> splat(8, left)) + (right >> splat(8, left))
            while one < end:
                four = peek_four(rows, one)
                left, right = _pair(table, four[0], four[1]), _pair(table, four[2], four[3])
                both, high = both + (left + right), high + ((left >> splat(8, left)) + (right >> splat(8, left)))
                one = successor(one + 3)
            # `both` has wrapped around, but it is still the low bytes' sum plus 256 times the high bytes', modulo 2¹⁶.
            front, back = as_floats(both - high * splat(256, high)), as_floats(high)
            slot = (patch - first) * TILE
            if block:
                front, back = front + load(partial, slot, HALF), back + load(partial, slot + HALF, HALF)
            if block < blocks - 1:
                store(partial, slot, front)
                store(partial, slot + HALF, back)
                continue
            ones = end - peek(bounds, patch * blocks)
            for row in range(len(biases)):
                front_low, front_high = _bound(front, ones, ladder, biases, row, 0)
                back_low, back_high = _bound(back, ones, ladder, biases, row, HALF)
                floor = largest(if_greater(front_low, back_low, front_low, back_low))
                ceiling = largest(if_greater(front_high, back_high, front_high, back_high))
                place = (row * near.shape[1] + tile) * near.shape[2] + patch
                poke(limits, 2 * place, floor)
                poke(limits, 2 * place + 1, ceiling)
                least = splat(floor, front)
                poke(near, place, at_least(front_high, least) | at_least(back_high, least) << HALF)
