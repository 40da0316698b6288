"""3×3 convolution of pictures and its gradients by Winograd's F(4×4, 3×3), with a quarter of the multiplications.

For a 6×6 tile d and a filter g, the 4×4 outputs are Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A (Lavin and Gray 2016). Summed over the
channels, that is one matrix product at each of 36 points. Matrices are stored as (36, panels, rows, LANES), and a few
samples at a time go through all three steps while they are in the cache.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from plastica.kernels.cpu.products import BLOCK, block_from, products
from plastica.kernels.cpu.simd import LANES, load, peek, splat, store
from plastica.kernels.cpu.threads import inlined, kernel, ranges, run, threads_for
from plastica.kernels.geometry import channels_last
from plastica.kernels.window import Window

STEP = 8
"""Channels are transformed this many at a time, so their number must be a multiple of it."""
TILES = 48
"""About as many go into one product."""

# Interpolation at 0, ±1, ±2 and infinity.
_POWERS = np.vander([0, 1, -1, 2, -2], 6, increasing=True).astype(float)
_A, _G = (np.vstack([_POWERS[:, :terms], np.eye(terms)[-1]]) for terms in (4, 3))
_B = np.linalg.inv(np.vstack([_POWERS, np.eye(6)[-1]]))
INPUT = np.ascontiguousarray(_B.T, np.float32)
OUTPUT = np.ascontiguousarray(np.pad(_A, [(0, 0), (0, 2)]), np.float32)
FILTER = np.kron(_G, _G).astype(np.float32)


@inlined
def _mix(
    matrix: np.ndarray, rows: int, source: np.ndarray, at: int, gap: int, out: np.ndarray, to: int, out_gap: int
) -> None:
    """The first `rows` rows of a 6×6 matrix times six vectors."""
    a, b, c = load(source, at, STEP), load(source, at + gap, STEP), load(source, at + 2 * gap, STEP)
    d, e, f = load(source, at + 3 * gap, STEP), load(source, at + 4 * gap, STEP), load(source, at + 5 * gap, STEP)
    for row in range(rows):
        m = 6 * row
        early = a * splat(peek(matrix, m), a) + b * splat(peek(matrix, m + 1), a) + c * splat(peek(matrix, m + 2), a)
        late = d * splat(peek(matrix, m + 3), a) + e * splat(peek(matrix, m + 4), a) + f * splat(peek(matrix, m + 5), a)
        store(out, to + row * out_gap, early + late)


@kernel
def _transform(
    maps: np.ndarray, points: np.ndarray, matrix: np.ndarray, side: int, margin: int, grid: tuple, back: bool
) -> None:
    """points ← M d Mᵀ for each tile d of `side` cells, or going `back`, d ← d + Mᵀ points M."""
    samples, height, width, channels = maps.shape
    matrix = matrix.T.copy() if back else matrix
    tile, half = np.zeros(36 * STEP, np.float32), np.zeros(36 * STEP, np.float32)
    gap, zero = points[0].size, splat(0, load(tile, 0, STEP))
    for number in range(samples * grid[0] * grid[1]):
        top, left = number // grid[1] % grid[0] * 4 - margin, number % grid[1] * 4 - margin
        corner = ((number // (grid[0] * grid[1]) * height + top) * width + left) * channels
        rows, columns = range(max(0, -top), min(side, height - top)), range(max(0, -left), min(side, width - left))
        for i in range(36):
            store(tile, i * STEP, zero)
        for channel in range(0, channels, STEP):
            at = (channel // LANES * points.shape[2] + number) * LANES + channel % LANES
            if back:
                for i in range(6):
                    _mix(matrix, side, points, at + 6 * i * gap, gap, half, 6 * i * STEP, STEP)
                for j in columns:
                    _mix(matrix, side, half, j * STEP, 6 * STEP, tile, j * STEP, 6 * STEP)
            for i in rows:
                for j in columns:
                    cell = corner + (i * width + j) * channels + channel
                    if back:
                        store(maps, cell, load(maps, cell, STEP) + load(tile, (6 * i + j) * STEP, STEP))
                    else:
                        store(tile, (6 * i + j) * STEP, load(maps, cell, STEP))
            if not back:
                for j in range(side):
                    _mix(matrix, 6, tile, j * STEP, 6 * STEP, half, j * STEP, 6 * STEP)
                for i in range(6):
                    _mix(matrix, 6, half, 6 * i * STEP, STEP, points, at + 6 * i * gap, gap)


@kernel
def _multiply(
    left: np.ndarray, rows: np.ndarray, taps: np.ndarray, right: np.ndarray, out: np.ndarray, add: bool
) -> None:
    """out ← left · right at each point. Entry (i, k) of a left matrix is at rows[i] + taps[k]."""
    panels = right.shape[1]
    for point in range(36):
        values = left[point]
        for panel in range(point * panels, (point + 1) * panels):
            for first in range(0, len(rows), BLOCK):
                a, b, c, d, e, f = block_from(first, len(rows))
                origins = rows[a], rows[b], rows[c], rows[d], rows[e], rows[f]
                sums = products(values, origins, taps, right, panel * right.shape[2] * LANES)
                for i in range(BLOCK):
                    at = (panel * out.shape[2] + first + i) * LANES
                    if first + i < len(rows):
                        store(out, at, sums[i] + load(out, at, LANES) if add else sums[i])


def _matrices(rows: int, columns: int) -> np.ndarray:
    """An odd number of rows keeps the 36 points from sharing cache sets."""
    return np.zeros((36, -(-columns // LANES), rows | 1, LANES), np.float32)


def _columns(matrices: np.ndarray, count: int) -> np.ndarray:
    """Where each column of a matrix starts."""
    return np.arange(count) // LANES * matrices[0, 0].size + np.arange(count) % LANES


def _filters(weight: np.ndarray) -> np.ndarray:
    """(columns, rows, 3, 3) filters as matrices."""
    columns, rows = weight.shape[:2]
    padded = np.pad(weight.reshape(columns, rows, 9), [(0, -columns % LANES), (0, (rows | 1) - rows), (0, 0)])
    taps = torch.from_numpy(padded.reshape(-1, LANES, rows | 1, 9)).permute(3, 0, 2, 1)
    return torch.tensordot(torch.from_numpy(FILTER), taps, 1).numpy()


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, padding: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.padding = padding
        maps, filters = np.ascontiguousarray(channels_last(x)), _filters(weight.numpy(force=True))
        out = np.empty((len(x), x.shape[2] + 2 * padding - 2, x.shape[3] + 2 * padding - 2, len(weight)), np.float32)
        plan = _Plan(maps, out)

        def work(share: list[slice]) -> None:
            inputs, outputs = plan.buffers()
            for part in share:
                out[part] = 0
                _transform(maps[part], inputs, INPUT, 6, padding, plan.grid, False)
                _multiply(inputs, plan.tiles(part), _columns(inputs, x.shape[1]), filters, outputs, False)
                _transform(out[part], outputs, OUTPUT, 4, 0, plan.grid, True)

        run(work, plan.shares, len(plan.shares))
        return torch.from_numpy(out).movedim(-1, 1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None]:
        x, weight = ctx.saved_tensors
        (units, channels), onwards = weight.shape[:2], ctx.needs_input_grad[0]
        maps, slopes = np.ascontiguousarray(channels_last(x)), np.ascontiguousarray(channels_last(gradient))
        filters = _filters(weight.numpy(force=True).swapaxes(0, 1)) if onwards else None
        plan, passed = _Plan(maps, slopes), np.empty_like(maps)
        totals = [_matrices(channels, units) for _ in plan.shares]

        def work(thread: int) -> None:
            inputs, outputs = plan.buffers()
            for part in plan.shares[thread]:
                _transform(maps[part], inputs, INPUT, 6, ctx.padding, plan.grid, False)
                _transform(slopes[part], outputs, OUTPUT, 4, 0, plan.grid, False)
                _multiply(inputs, _columns(inputs, channels), plan.tiles(part), outputs, totals[thread], True)
                if onwards:
                    passed[part] = 0
                    _multiply(outputs, plan.tiles(part), _columns(outputs, units), filters, inputs, False)
                    _transform(passed[part], inputs, INPUT, 6, ctx.padding, plan.grid, True)

        run(work, range(len(totals)), len(totals))
        taps = sum(torch.tensordot(torch.from_numpy(FILTER.T), torch.from_numpy(total), 1) for total in totals)
        change = taps[:, :, :channels].permute(1, 3, 0, 2).reshape(-1, 3, 3, channels)[:units]  # type: ignore[index]
        return torch.from_numpy(passed).movedim(-1, 1) if onwards else None, change.movedim(-1, 1), None


class _Plan:
    """Cuts the outputs into tiles, the samples into parts, and the parts into a fixed share for each thread."""

    def __init__(self, maps: np.ndarray, out: np.ndarray) -> None:
        self.grid, self.widths = (-(-out.shape[1] // 4), -(-out.shape[2] // 4)), (maps.shape[3], out.shape[3])
        self.each = self.grid[0] * self.grid[1]
        self.samples = min(len(maps), max(1, TILES // self.each))
        self.shares = [
            [slice(start, min(start + self.samples, last)) for start in range(first, last, self.samples)]
            for first, last in ranges(len(maps), threads_for(out.size * maps.shape[3] / 8))
        ]

    def buffers(self) -> list[np.ndarray]:
        return [_matrices(self.samples * self.each, width) for width in self.widths]

    def tiles(self, part: slice) -> np.ndarray:
        """Where each tile's row starts."""
        return np.arange((part.stop - part.start) * self.each) * LANES


def suits(x: Tensor, weight: Tensor, window: Window) -> bool:
    """Anything else is torch's: a misfit, or an output so small that most of a tile would be wasted."""
    plain = window == Window((3, 3), (1, 1), window.padding[:1] * 2, (1, 1)) and weight.dtype == x.dtype
    fits = x.ndim == 4 and x.shape[1] == weight.shape[1] and min(x.shape[2:]) + 2 * window.padding[0] > 4 and len(x) > 0
    return plain and fits and not (weight.shape[0] % STEP or weight.shape[1] % STEP)


convolve = _Convolution.apply
