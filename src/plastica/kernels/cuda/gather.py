"""The convolution of a binary map as a sum of the weights that its ones pick, alone or fused with the winner search."""

import triton
import triton.language as tl
from torch import Tensor

from plastica.kernels.cuda import tiles
from plastica.kernels.cuda.tiles import claim
from plastica.kernels.slots import Slots
from plastica.kernels.window import Window

PATCHES = 16
"""In a tile."""


@triton.jit
def _sum_rows(
    index: tl.tensor,
    cells: tl.tensor,
    table: tl.tensor,
    biases: tl.tensor,
    out: tl.tensor,
    sample_step: tl.tensor,
    positions: tl.tensor,
    rows: tl.tensor,
    units: tl.tensor,
    taps: tl.tensor,
    slots: tl.tensor,
    channels: tl.tensor,
    SEARCHES: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """With `SEARCHES`, `out` takes the claims, and else the responses."""
    row, first = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.program_id(1) * UNITS
    unit, u = first + tl.arange(0, UNITS), tl.zeros((ROWS, UNITS), tl.float32)
    for tap in range(taps):
        cell = index + row // positions * sample_step + tl.load(cells + row % positions * taps + tap) * slots
        for slot in range(slots):
            channel = tl.load(cell + slot, row < rows, -1)
            line = table + (tap * channels + channel).to(tl.int64) * units
            u += tl.load(line[:, None] + unit, (channel >= 0)[:, None] & (unit < units), 0)
    if SEARCHES:
        claim(u, row, rows, first, units, biases, out, SEARCHES)
    else:
        tl.store(out + row[:, None] * units + unit, u, (row < rows)[:, None] & (unit < units))


def sum_rows(x: Slots, weight: Tensor, window: Window, biases: Tensor | None) -> Tensor:
    """The winners as (searches, patches); or without `biases`, the responses as (patches, units)."""
    index, cells = x.by_cell(), tiles.cells_of(x.shape[2:], window, weight.device)
    table, rows, units = tiles.rows_of(weight).T.contiguous(), len(x) * len(cells), len(weight)
    out = table.new_empty(rows, units) if biases is None else tiles.new_claims(biases, rows)
    width, searches = tiles.tile_for(units, 128), 0 if biases is None else len(biases)
    sizes = index.stride(0), len(cells), rows, units, cells.shape[1], index.shape[2], x.channels
    _sum_rows[triton.cdiv(rows, PATCHES), triton.cdiv(units, width)](
        index, cells, table, table if biases is None else biases, out, *sizes, searches, PATCHES, width
    )
    return out if biases is None else tiles.winners_of(out)
