"""Convolution as a matrix product, fused with the winner search or with rectification and pooling.

Responses stay in registers.
"""

import math
from functools import lru_cache, reduce

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from plastica.kernels.cuda import tiles
from plastica.kernels.cuda.tiles import claim, response_tile
from plastica.kernels.reference import NEGLIGIBLE
from plastica.kernels.transfer import to_device
from plastica.kernels.window import Shape, Smoothing, Window

PATCHES = 64
"""In a tile."""


@triton.jit
def _search(
    values: tl.tensor,
    corners: tl.tensor,
    taps: tl.tensor,
    filters: tl.tensor,
    biases: tl.tensor,
    claims: tl.tensor,
    sample_step: tl.tensor,
    positions: tl.tensor,
    rows: tl.tensor,
    units: tl.tensor,
    size: tl.tensor,
    SEARCHES: tl.constexpr,
    RUN: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    row, first = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.program_id(1) * UNITS
    origins = row // positions * sample_step + tl.load(corners + row % positions)
    u = response_tile(values, origins, row < rows, taps, filters, first + tl.arange(0, UNITS), units, size, RUN, DEPTH)
    claim(u, row, rows, first, units, biases, claims, SEARCHES)


def winners(x: Tensor, weight: Tensor, window: Window, biases: Tensor) -> Tensor:
    """(searches, patches)"""
    (values, corners, taps, run), filters = tiles.patches_of(x, window), tiles.rows_of(weight)
    rows, (units, size) = len(x) * len(corners), filters.shape
    claims, height, width = tiles.new_claims(biases, rows), 2 * PATCHES, tiles.tile_for(units, 128)
    sizes = values.shape[1], len(corners), rows, units, size
    _search[triton.cdiv(rows, height), triton.cdiv(units, width)](
        values, corners, taps, filters, biases, claims, *sizes, len(biases), run, height, width,
        tiles.tile_for(size, 32), num_warps=8, num_stages=2,
    )  # fmt: skip
    return tiles.winners_of(claims)


@triton.jit
def _rectified(u: tl.tensor, threshold: tl.tensor, SQUARE: tl.constexpr) -> tl.tensor:
    above = tl.maximum(u - threshold, 0.0)
    return above * above if SQUARE else above


@triton.jit
def _rectify_and_pool(
    values: tl.tensor,
    corners: tl.tensor,
    taps: tl.tensor,
    filters: tl.tensor,
    pooling: tl.tensor,
    reaches: tl.tensor,
    out: tl.tensor,
    threshold: tl.tensor,
    floor: tl.tensor,
    sample_step: tl.tensor,
    positions: tl.tensor,
    points: tl.tensor,
    units: tl.tensor,
    size: tl.tensor,
    SQUARE: tl.constexpr,
    ROOT: tl.constexpr,
    RUN: tl.constexpr,
    ROWS: tl.constexpr,
    POINTS: tl.constexpr,
    UNITS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Pooling is a second product, over just the positions that this program's points reach."""
    sample, part = tl.program_id(0).to(tl.int64), tl.program_id(2)
    unit, point = tl.program_id(1) * UNITS + tl.arange(0, UNITS), part * POINTS + tl.arange(0, POINTS)
    plus, minus = tl.zeros((POINTS, UNITS), tl.float32), tl.zeros((POINTS, UNITS), tl.float32)
    for start in range(tl.load(reaches + 2 * part), tl.load(reaches + 2 * part + 1), ROWS):
        position = start + tl.arange(0, ROWS)
        inside = position < positions
        origins = sample * sample_step + tl.load(corners + position, inside, 0)
        u = response_tile(values, origins, inside, taps, filters, unit, units, size, RUN, DEPTH)
        shares = tl.load(pooling + point[:, None] * positions + position, (point < points)[:, None] & inside, 0)
        plus = tl.dot(shares, _rectified(u, threshold, SQUARE), plus, input_precision="tf32x3")
        minus = tl.dot(shares, _rectified(-u, threshold, SQUARE), minus, input_precision="tf32x3")
    if ROOT:
        plus, minus = tl.sqrt(tl.maximum(plus, floor)), tl.sqrt(tl.maximum(minus, floor))
    target, wanted = (
        out + (sample * points + point[:, None]) * 2 * units + unit,
        (point < points)[:, None] & (unit < units),
    )
    tl.store(target, plus, wanted)
    tl.store(target + units, minus, wanted)


@lru_cache(64)
def _pooling(smoothing: Smoothing, grid: Shape, height: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The (points, positions) weights, and for each run of `height` points the first position and the end."""
    matrix = reduce(np.kron, smoothing.matrices(grid)).astype(np.float32)
    used = (np.flatnonzero(matrix[start : start + height].any(0)) for start in range(0, len(matrix), height))
    return to_device(matrix, device), to_device(np.array([(own[0], own[-1] + 1) for own in used], np.int32), device)


def rectified_pool(
    x: Tensor, weight: Tensor, window: Window, threshold: float, power: int, smoothing: Smoothing
) -> Tensor:
    (values, corners, taps, run), filters = tiles.patches_of(x, window), tiles.rows_of(weight)
    points, (units, size) = math.prod(smoothing.grid), filters.shape
    height, width = tiles.tile_for(points, 64), tiles.tile_for(units, 64)
    pooling, reaches = _pooling(smoothing, window.output(tuple(x.shape[2:])), height, x.device)
    out, sizes = x.new_empty(len(x), *smoothing.grid, 2 * units), (values.shape[1], len(corners), points, units, size)
    _rectify_and_pool[len(x), triton.cdiv(units, width), len(reaches)](
        values, corners, taps, filters, pooling, reaches, out, float(threshold), NEGLIGIBLE**2, *sizes, power == 2,
        smoothing.root, run, PATCHES, height, width, tiles.tile_for(size, 32), num_warps=8, num_stages=2,
    )  # fmt: skip
    return out.movedim(-1, 1)
