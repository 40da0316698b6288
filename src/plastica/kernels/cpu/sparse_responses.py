"""The responses to a binary map, in float32."""

from typing import Any

import numpy as np
import torch

from plastica.kernels.cpu.patches import Patches, patches_of, row_of
from plastica.kernels.cpu.simd import load, peek, peek_four, store, successor, transpose
from plastica.kernels.cpu.threads import inlined, kernel, scratch
from plastica.kernels.cpu.tiles import ROW_WORDS, eight_columns, for_each_tile, new_table, odd_rows
from plastica.kernels.geometry import filter_rows
from plastica.kernels.sparse import Sparse
from plastica.kernels.window import Window

LANES = ROW_WORDS


@inlined
def _pack(filters: np.ndarray, start: int, width: int, table: np.ndarray) -> None:
    """Transpose a block of the filters into the table."""
    size = filters.shape[1]
    width = min(width, size - start)
    for k in range(0, LANES, 8):
        for i in range(0, width - 7, 8):
            c = start + i
            w0, w1 = eight_columns(filters, k, c, size), eight_columns(filters, k + 1, c, size)
            w2, w3 = eight_columns(filters, k + 2, c, size), eight_columns(filters, k + 3, c, size)
            w4, w5 = eight_columns(filters, k + 4, c, size), eight_columns(filters, k + 5, c, size)
            w6, w7 = eight_columns(filters, k + 6, c, size), eight_columns(filters, k + 7, c, size)
            lines = transpose((w0, w1, w2, w3, w4, w5, w6, w7))
            for j in range(8):
                store(table, row_of(i + j) * LANES + k, lines[j])
    for i in range(width - width % 8, width):
        for k in range(len(filters)):
            table[row_of(i), k] = filters[k, start + i]


@inlined
def _row(table: np.ndarray, offset: int) -> Any:
    return load(table, 2 * offset, ROW_WORDS)


@kernel
def _add_rows(
    first: int, last: int, patches: Patches, filters: np.ndarray, table: np.ndarray, sums: np.ndarray
) -> None:
    _, rows, bounds, blocks, width, _ = patches
    for block in range(blocks):
        _pack(filters, block * width, width, table)
        for patch in range(first, last):
            end = peek(bounds, patch * blocks + block + 1)
            a, b, c, one = odd_rows(rows, peek(bounds, patch * blocks + block), end, table)
            total = _row(table, a) + _row(table, b) + _row(table, c)
            while one < end:
                four = peek_four(rows, one)
                total = total + (
                    (_row(table, four[0]) + _row(table, four[1])) + (_row(table, four[2]) + _row(table, four[3]))
                )
                one = successor(one + 3)
            if block:
                total = total + load(sums, (patch - first) * LANES, ROW_WORDS)
            store(sums, (patch - first) * LANES, total)


def responses(x: Sparse, weight: torch.Tensor, window: Window) -> torch.Tensor:
    filters, patches = filter_rows(weight), patches_of(x, window)
    u = np.empty((patches.total, len(filters)), np.float32)

    def fill(first: int, last: int, units: slice) -> None:
        sums = scratch("sums", (last - first, LANES), np.float32)
        _add_rows(first, last, patches, filters[units], new_table(patches, np.float32), sums)
        u[first:last, units] = sums[:, : len(filters[units])]

    for_each_tile(fill, patches, len(filters), LANES)
    return torch.from_numpy(u.reshape(len(x), *window.output(x.grid), len(filters))).movedim(-1, 1)
