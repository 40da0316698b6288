"""What the convolutions of a binary map share: each response is a sum of a few weights, with no multiplication.

Units are taken a tile at a time. One block of the tile's filters is transposed into a table that fits the L2 cache,
with a row for each column of the filters and a lane for each unit; a one in the input then adds one row to a register
accumulator. Tables are made afresh on every call, so none can go stale when the weights change.
"""

from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from plastica.kernels.cpu.patches import SKEW, Patches
from plastica.kernels.cpu.simd import load, peek
from plastica.kernels.cpu.threads import inlined, ranges, run, scratch, threads_for

ROW_WORDS = 16
"""A row of a table is one cache line, so the rows that neighbouring patches share stay in the L1 cache."""
PATCHES_PER_TASK = 16384


def new_table(patches: Patches, dtype: npt.DTypeLike) -> np.ndarray:
    """Room for the rows of a block, then a row of zeros."""
    table = scratch("table", ((patches.width * SKEW >> 7) + 2, ROW_WORDS * 4 // np.dtype(dtype).itemsize), dtype)
    table[-1] = 0
    return table


@inlined
def eight_columns(filters: np.ndarray, unit: int, column: int, size: int) -> object:
    """filters[unit, column:column + 8]. Units past the last repeat it; the caller keeps columns in range."""
    return load(filters, min(unit, len(filters) - 1) * size + column, 8)


@inlined
def odd_rows(rows: np.ndarray, begin: int, end: int, table: np.ndarray) -> tuple[int, int, int, int]:
    """Rows are added in fours. Returns the three left over, padded with the row of zeros, and where the fours begin."""
    odd, zeros = (end - begin) & 3, 8 * (len(table) - 1)
    a, b, c = int(peek(rows, begin)), int(peek(rows, begin + 1)), int(peek(rows, begin + 2))
    return (
        zeros + (odd > 0) * (a - zeros),
        zeros + (odd > 1) * (b - zeros),
        zeros + (odd > 2) * (c - zeros),
        begin + odd,
    )


def for_each_tile(function: Callable[[int, int, slice], None], patches: Patches, units: int, lanes: int) -> None:
    """Call `function(first patch, last patch, units)` on every tile, in parallel."""
    tiles = -(-units // lanes)
    threads = threads_for(tiles * (2 * len(patches.columns) + 25 * patches.blocks * patches.width))
    parts = max(1 if tiles % threads == 0 else -(-2 * threads // tiles), -(-patches.total // PATCHES_PER_TASK))
    tasks = [(*span, slice(k, k + lanes)) for k in range(0, units, lanes) for span in ranges(patches.total, parts)]
    run(lambda task: function(*task), tasks, threads)
