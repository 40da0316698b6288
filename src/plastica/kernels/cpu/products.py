"""The register tile of a matrix product, which every dense kernel is built on."""

import numpy as np

from plastica.kernels.cpu.simd import LANES, load, peek, splat, successor
from plastica.kernels.cpu.threads import inlined

BLOCK = 6
"""Rows in a tile."""


@inlined
def block_from(first: int, count: int) -> tuple[int, ...]:
    """BLOCK places from `first` on. A short last block repeats its last place."""
    last = count - 1
    return (
        first,
        min(first + 1, last),
        min(first + 2, last),
        min(first + 3, last),
        min(first + 4, last),
        min(first + 5, last),
    )


@inlined
def products(values: np.ndarray, origins: tuple[int, ...], taps: np.ndarray, panel: np.ndarray, start: int) -> tuple:
    """Σ_k values[origin + taps[k]] · (the k-th vector of `panel` from `start` on), for each of BLOCK origins."""
    u0 = u1 = u2 = u3 = u4 = u5 = splat(0, load(panel, start, LANES))
    k = 0
    # Left rolled: LLVM would unroll this loop until an accumulator spills.
    while k < len(taps):
        lanes, tap = load(panel, start + k * LANES, LANES), peek(taps, k)
        u0 = u0 + lanes * splat(peek(values, origins[0] + tap), lanes)
        u1 = u1 + lanes * splat(peek(values, origins[1] + tap), lanes)
        u2 = u2 + lanes * splat(peek(values, origins[2] + tap), lanes)
        u3 = u3 + lanes * splat(peek(values, origins[3] + tap), lanes)
        u4 = u4 + lanes * splat(peek(values, origins[4] + tap), lanes)
        u5 = u5 + lanes * splat(peek(values, origins[5] + tap), lanes)
        k = successor(k)
    return u0, u1, u2, u3, u4, u5
