"""Smooth pooling of a channels-last map, one axis after another."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from plastica.kernels.cpu.simd import load, peek, splat, square_root, store, successor
from plastica.kernels.cpu.threads import inlined, kernel, run_ranges
from plastica.kernels.geometry import channels_last
from plastica.kernels.window import Shape, Smoothing

WIDE, NARROW = 64, 8


class Plan(NamedTuple):
    sizes: np.ndarray
    """(axes, 2): the cells before and after."""
    weights: np.ndarray
    """(axes, cells after, cells before)"""
    bands: np.ndarray
    """(axes, cells after, 2): where each row's weights begin and end."""
    root: bool
    room: int
    """Cells enough for the input and every step's result."""


@lru_cache(64)
def plan_for(smoothing: Smoothing, grid: Shape, backwards: bool = False) -> Plan:
    """`backwards`, it spreads a gradient from the points over the `grid`."""
    matrices = [matrix.T if backwards else matrix for matrix in smoothing.matrices(grid)]
    after, before = zip(*(matrix.shape for matrix in matrices), strict=True)
    weights = np.zeros((len(grid), max(after), max(before)), np.float32)
    for padded, matrix in zip(weights, matrices, strict=True):
        padded[: len(matrix), : matrix.shape[1]] = matrix
    used = weights > 0
    bands = np.stack([used.argmax(2), (max(before) - used[..., ::-1].argmax(2)) * used.any(2)], axis=-1)
    room = sum(math.prod(before[:axis] + after[axis:]) for axis in range(len(grid) + 1))
    return Plan(np.array([before, after]).T.copy(), weights, bands, smoothing.root, room)


@kernel
def pool_in_place(buffer: np.ndarray, plan: Plan, channels: int) -> int:
    """Pool the map at the start of `buffer`. Each step writes behind the last; returns where the result begins."""
    sizes, weights, bands, _, _ = plan
    source, outer, inner = 0, 1, channels
    for axis in range(len(sizes)):
        outer *= sizes[axis, 0]
    for axis in range(len(sizes) - 1, -1, -1):
        before, after = sizes[axis, 0], sizes[axis, 1]
        target = source + outer * inner
        outer //= before
        for line in range(outer):
            for cell in range(after):
                begin, end = bands[axis, cell, 0], bands[axis, cell, 1]
                row = (axis * weights.shape[1] + cell) * weights.shape[2]
                start, out = source + line * before * inner, target + (line * after + cell) * inner
                for lane in range(0, inner - WIDE + 1, WIDE):
                    total, i = splat(0, load(buffer, start, WIDE)), begin
                    while i < end:
                        total = total + load(buffer, start + i * inner + lane, WIDE) * splat(
                            peek(weights, row + i), total
                        )
                        i = successor(i)
                    store(buffer, out + lane, total)
                for lane in range(inner - inner % WIDE, inner - NARROW + 1, NARROW):
                    few = splat(0, load(buffer, start, NARROW))
                    for i in range(begin, end):
                        few = few + load(buffer, start + i * inner + lane, NARROW) * splat(peek(weights, row + i), few)
                    store(buffer, out + lane, few)
                for lane in range(inner - inner % NARROW, inner):
                    rest = np.float32(0)
                    for i in range(begin, end):
                        rest += peek(buffer, start + i * inner + lane) * peek(weights, row + i)
                    buffer[out + lane] = rest
        source, inner = target, inner * after
    return source


@inlined
def write_out(buffer: np.ndarray, source: int, count: int, root: bool, out: np.ndarray, target: int) -> None:
    for i in range(0, count - 7, 8):
        values = load(buffer, source + i, 8)
        store(out, target + i, square_root(values) if root else values)
    for i in range(count - count % 8, count):
        value = buffer[source + i]
        out.flat[target + i] = math.sqrt(max(value, 0)) if root else value


@kernel
def _pool(first: int, last: int, maps: np.ndarray, plan: Plan, out: np.ndarray) -> None:
    channels = maps.shape[2]
    buffer = np.empty(plan.room * channels, np.float32)
    for sample in range(first, last):
        write_out(maps[sample].ravel(), 0, maps[sample].size, False, buffer, 0)
        write_out(buffer, pool_in_place(buffer, plan, channels), out[sample].size, plan.root, out, sample * out[0].size)


def _pooled(last: np.ndarray, smoothing: Smoothing) -> np.ndarray:
    """Both are channels last."""
    maps = np.ascontiguousarray(last).reshape(len(last), -1, last.shape[-1])
    out = np.empty((len(maps), math.prod(smoothing.grid), maps.shape[2]), np.float32)
    run_ranges(_pool, len(maps), maps.size, maps, plan_for(smoothing, last.shape[1:-1]), out)
    return out.reshape(len(maps), *smoothing.grid, -1)


def smooth_pool(x: torch.Tensor, smoothing: Smoothing) -> torch.Tensor:
    if x.shape[1] >= NARROW or x.ndim == 3:
        return torch.from_numpy(_pooled(channels_last(x), smoothing)).movedim(-1, 1)
    # So few channels would leave the lanes empty. Each axis is pooled alone, with all the others in the lanes.
    planes = x.numpy(force=True).reshape(-1, *x.shape[2:])
    for done, points in enumerate(smoothing.grid, 1):
        one = replace(smoothing, grid=(points,), root=smoothing.root and done == len(smoothing.grid))
        lines = _pooled(planes.reshape(*planes.shape[:2], -1), one)
        planes = np.moveaxis(lines.reshape(len(planes), points, *planes.shape[2:]), 1, -1)
    return torch.from_numpy(np.ascontiguousarray(planes).reshape(*x.shape[:2], *smoothing.grid))
