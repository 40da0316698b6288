"""The sums of the patches that each unit won, and the step on the filters. No result depends on the order in which
programs run."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from plastica.kernels.cuda import tiles
from plastica.kernels.cuda.tiles import patch_tile
from plastica.kernels.reference import NEGLIGIBLE
from plastica.kernels.slots import Slots
from plastica.kernels.window import Window

PROGRAMS = 256
"""Enough to fill a large GPU."""


@triton.jit
def _count_ones(
    index: tl.tensor,
    cells: tl.tensor,
    won: tl.tensor,
    sums: tl.tensor,
    sample_step: tl.tensor,
    positions: tl.tensor,
    rows: tl.tensor,
    taps: tl.tensor,
    slots: tl.tensor,
    channels: tl.tensor,
    ROWS: tl.constexpr,
    ONES: tl.constexpr,
) -> None:
    """Whole numbers add up exactly in any order."""
    row = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    one = tl.program_id(1) * ONES + tl.arange(0, ONES)
    tap, inside = one // slots, (row < rows) & (one < taps * slots)
    cell = tl.load(cells + row % positions * taps + tap, inside, 0)
    channel = tl.load(index + row // positions * sample_step + cell * slots + one % slots, inside, -1)
    unit = tl.load(won + row, row < rows, 0).to(tl.int64)
    tl.atomic_add(sums + (unit * taps + tap) * channels + channel, 1.0, channel >= 0, sem="relaxed")


def binary_sums(x: Slots, won: Tensor, window: Window, units: int) -> Tensor:
    index, cells = x.by_cell(), tiles.cells_of(x.shape[2:], window, won.device)
    sums, (positions, taps) = torch.zeros(units, *window.size, x.channels, device=won.device), cells.shape
    _count_ones[triton.cdiv(won.numel(), 16), triton.cdiv(taps * index.shape[2], 64)](
        index, cells, won, sums, index.stride(0), positions, won.numel(), taps, index.shape[2], x.channels, 16, 64
    )
    return sums.movedim(-1, 1)


@triton.jit
def _add_patches(
    values: tl.tensor,
    corners: tl.tensor,
    taps: tl.tensor,
    won: tl.tensor,
    sums: tl.tensor,
    sample_step: tl.tensor,
    positions: tl.tensor,
    rows: tl.tensor,
    units: tl.tensor,
    size: tl.tensor,
    RUN: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """The one-hot winners times the patches. Each of several parts of the patches has its own sums."""
    unit, k = tl.program_id(0) * UNITS + tl.arange(0, UNITS), tl.program_id(1) * DEPTH + tl.arange(0, DEPTH)
    part, total = tl.program_id(2), tl.zeros((UNITS, DEPTH), tl.float32)
    for start in range(part * ROWS, rows, tl.num_programs(2) * ROWS):
        row = start + tl.arange(0, ROWS).to(tl.int64)
        origins = row // positions * sample_step + tl.load(corners + row % positions)
        chosen = (tl.load(won + row, row < rows, -1) == unit[:, None]).to(tl.float32)
        z = patch_tile(values, origins, row < rows, taps, k, size, RUN)
        total = tl.dot(chosen, z, total, input_precision="tf32x3")
    tl.store(sums + (part * units + unit[:, None].to(tl.int64)) * size + k, total, (unit < units)[:, None] & (k < size))


def dense_sums(x: Tensor, won: Tensor, window: Window, units: int) -> Tensor:
    values, corners, taps, run = tiles.patches_of(x, window)
    width, depth = tiles.tile_for(units, 64), tiles.tile_for(len(taps), 64)
    grid = triton.cdiv(units, width), triton.cdiv(len(taps), depth)
    parts = min(triton.cdiv(PROGRAMS, math.prod(grid)), triton.cdiv(won.numel(), 64))
    sums, sizes = x.new_empty(parts, units, *window.size, x.shape[1]), (len(corners), won.numel(), units, len(taps))
    _add_patches[(*grid, parts)](
        values, corners, taps, won, sums, values.shape[1], *sizes, run, 64, width, depth, num_stages=2
    )
    return sums.sum(0).movedim(-1, 1)


@triton.jit
def _moved(filters: tl.tensor, sums: tl.tensor, rate: tl.tensor, k: tl.tensor, size: tl.tensor) -> tl.tensor:
    at = tl.program_id(0).to(tl.int64) * size + k
    return tl.load(filters + at, k < size, 0) + tl.load(rate) * tl.load(sums + at, k < size, 0)


@triton.jit
def _move(
    filters: tl.tensor,
    sums: tl.tensor,
    wins: tl.tensor,
    rate: tl.tensor,
    negligible: tl.tensor,
    size: tl.tensor,
    DEPTH: tl.constexpr,
) -> None:
    """One program for each unit. One that won nothing reads nothing."""
    if tl.load(wins + tl.program_id(0)) > 0:
        squares = tl.zeros((DEPTH,), tl.float32)
        for start in range(0, size, DEPTH):
            w = _moved(filters, sums, rate, start + tl.arange(0, DEPTH), size)
            squares += w * w
        length = tl.maximum(tl.sqrt(tl.sum(squares)), 1e-12)
        for start in range(0, size, DEPTH):
            k = start + tl.arange(0, DEPTH)
            w = _moved(filters, sums, rate, k, size) / length
            at = tl.program_id(0).to(tl.int64) * size + k
            tl.store(filters + at, tl.where(tl.abs(w) > negligible, w, 0.0), k < size)


def move(weight: Tensor, sums: Tensor, wins: Tensor, rate: float | Tensor) -> None:
    filters = tiles.rows_of(weight)
    rate, size = rate if isinstance(rate, Tensor) else filters.new_full((), rate), filters.shape[1]
    _move[(len(filters),)](filters, tiles.rows_of(sums), wins, rate, NEGLIGIBLE, size, tiles.tile_for(size, 1024))
    if filters.data_ptr() == weight.data_ptr():
        torch.autograd.graph.increment_version(weight)
    else:
        weight.copy_(filters.view(weight.movedim(1, -1).shape).movedim(-1, 1))
