"""A Gram matrix from 16-bit integers, of which a processor multiplies twice as many as floats.

Each column is scaled to the length `LENGTH`, and rounded. By the Cauchy-Schwarz inequality, the dot product of two
then fits 32 bits, so nothing is clipped, and the result is the Gram matrix of the rounded values. Over 2,048 rows,
rounding moves a value by about 0.0004 of its column's root mean square.
"""

import math

import numpy as np
import torch
from torch import Tensor

from plastica.kernels import reference
from plastica.kernels.cpu.products import BLOCK
from plastica.kernels.cpu.simd import LANES, PAIRS_PAY, load, pair_products, peek, splat, store, successor
from plastica.kernels.cpu.threads import inlined, kernel, ranges, run, run_ranges, scratch, threads_for

LENGTH = 32000
FEWEST_ROWS, FEWEST_COLUMNS = 256, 1024
"""Less does not repay the rounding."""
MOST_ROWS = 3072
"""In one pass. A strip of them must stay in the L2 cache."""
TASK_COLUMNS, STRIPS_AT_ONCE = 2048, 16


@kernel
def _round(first: int, last: int, x: np.ndarray, steps: np.ndarray, strips: np.ndarray) -> None:
    """x ← q · step. `strips[s, k, lane]` gets q of column s · LANES + lane, for the rows 2k and 2k + 1."""
    for begin in range(first, last, STRIPS_AT_ONCE):
        end = min(begin + STRIPS_AT_ONCE, last)
        columns = slice(begin * LANES, min(end * LANES, x.shape[1]))
        step, words = steps[columns], np.zeros((end - begin) * LANES, np.int32)
        for row in range(len(x)):
            values = x[row, columns]
            for j in range(len(step)):
                step[j] += values[j] * values[j]
        scale = np.zeros_like(step)
        for j in range(len(step)):
            step[j] = math.sqrt(step[j]) / LENGTH
            scale[j] = 1 / step[j] if step[j] > 1e-19 else 0
        for row in range(len(x)):
            values, shift = x[row, columns], 16 * (row % 2)
            for j in range(len(step)):
                q = np.rint(values[j] * scale[j])
                values[j] = q * step[j]
                words[j] = (words[j] if shift else 0) | (np.int32(q) & 0xFFFF) << shift
            for strip in range(begin, end):
                store(strips, (strip * strips.shape[1] + row // 2) * LANES, load(words, (strip - begin) * LANES, LANES))


@inlined
def _tile(blocks: np.ndarray, block: int, strips: np.ndarray, strip: int) -> tuple:
    """The dot products of a block's columns with a strip's."""
    pairs = strips.shape[1]
    own, other, k = block * pairs * BLOCK, strip * pairs * LANES, 0
    u0 = u1 = u2 = u3 = u4 = u5 = splat(0, load(strips, other, LANES))
    while k < pairs:
        lanes, at = load(strips, other + k * LANES, LANES), own + k * BLOCK
        u0 = u0 + pair_products(lanes, splat(peek(blocks, at), lanes))
        u1 = u1 + pair_products(lanes, splat(peek(blocks, at + 1), lanes))
        u2 = u2 + pair_products(lanes, splat(peek(blocks, at + 2), lanes))
        u3 = u3 + pair_products(lanes, splat(peek(blocks, at + 3), lanes))
        u4 = u4 + pair_products(lanes, splat(peek(blocks, at + 4), lanes))
        u5 = u5 + pair_products(lanes, splat(peek(blocks, at + 5), lanes))
        k = successor(k)
    return u0, u1, u2, u3, u4, u5


@kernel
def _add(
    first: int, last: int, panel: np.ndarray, strips: np.ndarray, steps: np.ndarray, sign: int, blocks: np.ndarray
) -> None:
    """To those strips of the `panel`. `blocks` is room for its own columns, as (blocks, pairs, BLOCK)."""
    rows, width = panel.shape
    for row in range(len(blocks) * BLOCK):
        strip, lane = divmod(min(width - rows + row, width - 1), LANES)
        for k in range(strips.shape[1]):
            blocks[row // BLOCK, k, row % BLOCK] = strips[strip, k, lane]
    sums = np.empty((BLOCK, LANES), np.int32)
    for strip in range(first, last):
        columns = slice(strip * LANES, min((strip + 1) * LANES, width))
        step = steps[columns]
        for block in range(len(blocks)):
            tile = _tile(blocks, block, strips, strip)
            for j in range(BLOCK):
                store(sums, j * LANES, tile[j])
            for row in range(block * BLOCK, min((block + 1) * BLOCK, rows)):
                out, own = panel[row, columns], sums[row - block * BLOCK]
                factor = np.float32(sign) * steps[width - rows + row]
                for lane in range(len(out)):
                    out[lane] += np.float32(own[lane]) * (factor * step[lane])


def _add_part(panels: list[np.ndarray], x: np.ndarray, sign: int) -> None:
    count, pairs = -(-x.shape[1] // LANES), -(-len(x) // 2)
    # torch aligns to cache lines.
    strips, steps = torch.empty(count, pairs, LANES, dtype=torch.int32).numpy(), np.zeros(x.shape[1], np.float32)
    run_ranges(_round, count, x.size, x, steps, strips)

    def add(task: tuple[np.ndarray, int, int]) -> None:
        panel, first, last = task
        blocks = scratch("blocks", (-(-len(panel) // BLOCK), pairs, BLOCK), np.int32)
        _add(first, last, panel, strips, steps, sign, blocks)

    tasks = [
        (panel, *span)
        for panel in reversed(panels)
        for span in ranges(-(-panel.shape[1] // LANES), -(-panel.shape[1] // TASK_COLUMNS))
    ]
    run(add, tasks, threads_for(x.size * x.shape[1] / 64))


def add_gram(panels: list[Tensor], x: Tensor, sign: int) -> None:
    if not (PAIRS_PAY and len(x) >= FEWEST_ROWS and x.shape[1] >= FEWEST_COLUMNS and x.is_contiguous()):
        reference.add_gram(panels, x, sign)
        return
    for part in np.array_split(x.numpy(), -(-len(x) // MOST_ROWS)):
        _add_part([panel.numpy() for panel in panels], part, sign)
