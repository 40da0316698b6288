"""Convolution of a dense map, alone or fused with rectification and smooth pooling. Lanes are units here."""

import math

import numpy as np
import torch

from plastica.kernels.cpu.products import BLOCK, block_from, products
from plastica.kernels.cpu.separable import Plan, plan_for, pool_in_place, write_out
from plastica.kernels.cpu.simd import LANES, if_greater, peek, splat, store
from plastica.kernels.cpu.threads import inlined, kernel, ranges, run, run_ranges, scratch, threads_for
from plastica.kernels.geometry import filter_rows, patch_layout
from plastica.kernels.window import Smoothing, Window

GROUP = 32
"""Units that are pooled together. With both polarities, they fill the pooling's 64 lanes."""


def panels_of(weight: torch.Tensor, multiple: int) -> np.ndarray:
    """The filters as (tiles, taps, LANES), with zero filters up to a `multiple`."""
    filters = filter_rows(weight)
    padded = np.zeros((-(-len(filters) // multiple) * multiple, filters.shape[1]), np.float32)
    padded[: len(filters)] = filters
    panels = scratch("panels", (len(padded) // LANES, filters.shape[1], LANES), np.float32)
    panels[:] = padded.reshape(-1, LANES, filters.shape[1]).swapaxes(1, 2)
    return panels


@inlined
def response_tile(
    values: np.ndarray, sample: int, corners: np.ndarray, first: int, taps: np.ndarray, panels: np.ndarray, unit: int
) -> tuple:
    """The responses of LANES units from `unit` on, at BLOCK positions from `first` on."""
    p, at = block_from(first, len(corners)), sample * values.shape[1]
    origins = (
        at + peek(corners, p[0]),
        at + peek(corners, p[1]),
        at + peek(corners, p[2]),
        at + peek(corners, p[3]),
        at + peek(corners, p[4]),
        at + peek(corners, p[5]),
    )
    return products(values, origins, taps, panels, unit * len(taps))


@kernel
def _convolve(
    first: int,
    last: int,
    values: np.ndarray,
    corners: np.ndarray,
    taps: np.ndarray,
    panels: np.ndarray,
    bias: np.ndarray,
    out: np.ndarray,
) -> None:
    positions, units = len(corners), out.shape[2]
    rows = np.empty((positions + BLOCK, len(panels) * LANES), np.float32)
    for sample in range(first, last):
        for unit in range(0, units, LANES):
            for position in range(0, positions, BLOCK):
                u = response_tile(values, sample, corners, position, taps, panels, unit)
                for j in range(BLOCK):
                    store(rows, (position + j) * rows.shape[1] + unit, u[j])
        for position in range(positions):
            for unit in range(units):
                out[np.uint64(sample), position, unit] = rows[position, unit] + bias[unit]


def responses(x: torch.Tensor, weight: torch.Tensor, window: Window, bias: torch.Tensor | None) -> torch.Tensor:
    values, corners, taps = patch_layout(x, window)
    offsets = np.zeros(len(weight), np.float32) if bias is None else bias.detach().numpy()
    out = np.empty((len(x), len(corners), len(weight)), np.float32)
    run_ranges(
        _convolve, len(x), out.size * len(taps) / 8, values, corners, taps, panels_of(weight, LANES), offsets, out
    )
    return torch.from_numpy(out.reshape(len(x), *window.output(tuple(x.shape[2:])), -1)).movedim(-1, 1)


@inlined
def _rectified(u: object, threshold: float, square: bool) -> object:
    zero = splat(0, u)
    above = u - splat(threshold, u)
    above = if_greater(above, zero, above, zero)
    return above * above if square else above


@kernel
def _rectify_and_pool(
    first: int,
    last: int,
    values: np.ndarray,
    corners: np.ndarray,
    taps: np.ndarray,
    panels: np.ndarray,
    threshold: float,
    square: bool,
    plan: Plan,
    buffer: np.ndarray,
    out: np.ndarray,
) -> None:
    """One sample's activations for one group of units stay in the cache until they are pooled."""
    cells, units = out.shape[1], out.shape[2] // 2
    for sample in range(first, last):
        for group in range(0, units, GROUP):
            for lane in range(0, GROUP, LANES):
                for position in range(0, len(corners), BLOCK):
                    u = response_tile(values, sample, corners, position, taps, panels, group + lane)
                    for j in range(BLOCK):
                        at = (position + j) * 2 * GROUP + lane
                        store(buffer, at, _rectified(u[j], threshold, square))
                        store(buffer, at + GROUP, _rectified(splat(0, u[j]) - u[j], threshold, square))
            pooled = pool_in_place(buffer, plan, 2 * GROUP)
            for cell in range(cells):
                for polarity in range(2):
                    target = ((sample * cells + cell) * 2 + polarity) * units + group
                    write_out(
                        buffer,
                        pooled + (2 * cell + polarity) * GROUP,
                        min(GROUP, units - group),
                        plan.root,
                        out,
                        target,
                    )


def rectified_pool(
    x: torch.Tensor, weight: torch.Tensor, window: Window, threshold: float, power: int, smoothing: Smoothing
) -> torch.Tensor:
    values, corners, taps = patch_layout(x, window)
    plan = plan_for(smoothing, window.output(tuple(x.shape[2:])))
    panels = panels_of(weight, GROUP)
    out = np.empty((len(x), math.prod(smoothing.grid), 2 * len(weight)), np.float32)

    def fill(span: tuple[int, int]) -> None:
        buffer = scratch("pooling", ((plan.room + BLOCK) * 2 * GROUP,), np.float32)
        _rectify_and_pool(*span, values, corners, taps, panels, float(threshold), power == 2, plan, buffer, out)

    threads = threads_for(len(x) * len(corners) * panels.size / 8)
    run(fill, ranges(len(x), 2 * threads), threads)
    return torch.from_numpy(out.reshape(len(x), *smoothing.grid, -1)).movedim(-1, 1)
