"""What the Triton kernels share: the tables of a window, a tile of responses, and the contest between tiles."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from plastica.kernels.geometry import patch_offsets, window_cells
from plastica.kernels.transfer import to_device
from plastica.kernels.window import Shape, Window


class Patches(NamedTuple):
    """Value k of patch p of sample n is values[n, corners[p] + taps[k]]."""

    values: Tensor
    corners: Tensor
    taps: Tensor
    run: int
    """Taps come in aligned runs of this many neighbours, which are loaded as one."""


def patches_of(x: Tensor, window: Window) -> Patches:
    last = x.movedim(1, -1)
    if any(window.padding):
        last = F.pad(last, [0, 0, *(side for padding in reversed(window.padding) for side in (padding, padding))])
    tables = _offsets(x.shape[1], tuple(x.shape[2:]), window, x.device)
    return Patches(last.contiguous().view(len(x), -1), *tables, math.gcd(x.shape[1], 16))


@lru_cache(64)
def _offsets(channels: int, grid: Shape, window: Window, device: torch.device) -> tuple[Tensor, Tensor]:
    corners, taps = (to_device(table.astype(np.int32), device) for table in patch_offsets(channels, grid, window, True))
    return corners, taps


@lru_cache(64)
def cells_of(grid: Shape, window: Window, device: torch.device) -> Tensor:
    return to_device(window_cells(grid, window), device)


def rows_of(weight: Tensor) -> Tensor:
    """Filters as rows in (*window, channel) order. For channels-last weights this is a view."""
    return weight.detach().movedim(1, -1).contiguous().view(len(weight), -1)


def tile_for(size: int, most: int) -> int:
    """A matrix product takes sides that are powers of two, from 16."""
    return min(most, max(16, triton.next_power_of_2(size)))


@triton.jit
def patch_tile(
    values: tl.tensor,
    origins: tl.tensor,
    inside: tl.tensor,
    taps: tl.tensor,
    k: tl.tensor,
    size: tl.tensor,
    RUN: tl.constexpr,
) -> tl.tensor:
    """(patches, taps `k`), with zeros for patches that are not `inside`."""
    offsets = tl.max_contiguous(tl.multiple_of(tl.load(taps + k, k < size, 0), RUN), RUN)
    return tl.load(values + tl.multiple_of(origins, RUN)[:, None] + offsets[None, :], inside[:, None] & (k < size), 0)


@triton.jit
def response_tile(
    values: tl.tensor,
    origins: tl.tensor,
    inside: tl.tensor,
    taps: tl.tensor,
    filters: tl.tensor,
    unit: tl.tensor,
    units: tl.tensor,
    size: tl.tensor,
    RUN: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """(patches, units), on tensor cores and at nearly float32's precision.

    A binary map comes in float16, where it is exact, and each weight is split into two float16 parts.
    """
    u = tl.zeros((origins.shape[0], unit.shape[0]), tl.float32)
    for start in range(0, size, DEPTH):
        k = start + tl.arange(0, DEPTH)
        z = patch_tile(values, origins, inside, taps, k, size, RUN)
        w = tl.load(filters + unit[None, :].to(tl.int64) * size + k[:, None], (unit < units) & (k < size)[:, None], 0)
        if z.dtype == tl.float16:
            coarse = w.to(tl.float16)
            u = tl.dot(z, coarse, tl.dot(z, (w - coarse.to(tl.float32)).to(tl.float16), u))
        else:
            u = tl.dot(z, w, u, input_precision="tf32x3")
    return u


def new_claims(biases: Tensor, patches: int) -> Tensor:
    return torch.full((len(biases), patches), -(2**63), dtype=torch.int64, device=biases.device)


@triton.jit
def claim(
    u: tl.tensor,
    row: tl.tensor,
    rows: tl.tensor,
    first: tl.tensor,
    units: tl.tensor,
    biases: tl.tensor,
    claims: tl.tensor,
    SEARCHES: tl.constexpr,
) -> None:
    """Enter the best of a tile's units, which start at `first`, for each row of `biases`.

    A claim is the score's bits, ordered as integers, times 2³², less the unit. So the largest one is the winner's with
    the lowest index, in whatever order the tiles finish.
    """
    unit = first + tl.arange(0, u.shape[1])
    for search in tl.static_range(SEARCHES):
        bias = tl.load(biases + search * units + unit, unit < units, float("-inf"))
        best, place = tl.max(u + bias[None, :], 1, return_indices=True, return_indices_tie_break_left=True)
        bits = best.to(tl.int32, bitcast=True)
        ordered = tl.where(bits < 0, bits ^ 0x7FFFFFFF, bits).to(tl.int64)
        own = (ordered << 32) - tl.minimum(first + place, units - 1)
        tl.atomic_max(claims + search * rows + row, own, row < rows, sem="relaxed")


def winners_of(claims: Tensor) -> Tensor:
    return claims.neg_().int()
