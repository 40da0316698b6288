"""A level of a picture pyramid through both layers, row by row, so that only a few rows of any map ever exist."""

import numpy as np
import torch

from plastica.kernels import reference
from plastica.kernels.cpu.graded import panels_of
from plastica.kernels.cpu.products import BLOCK, block_from, products
from plastica.kernels.cpu.simd import LANES, if_greater, largest, load, peek, splat, square_root, store
from plastica.kernels.cpu.threads import inlined, kernel, run_ranges, scratch
from plastica.kernels.reference import GRID, SECOND_SIZE, STRIDE, SUMMARIES, TRIANGLE, LevelFilters
from plastica.kernels.window import Shape

type Layer = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The offsets of a patch's values, the filters as panels, and their biases."""


@kernel
def _shrink(picture: np.ndarray, down: int, across: int, out: np.ndarray) -> None:
    """Write a picture's level to `out`: (rows, channels, columns)."""
    channels, height, width = picture.shape
    rows, columns, sums = -(-height // down), -(-width // across), np.empty(width, np.float32)
    for row in range(len(out)):
        top = min(row, rows - 1) * down
        count = min(down, height - top)
        for channel in range(channels):
            sums[:] = 0
            for y in range(top, top + count):
                source = picture[channel, y]
                for x in range(width):
                    sums[x] += source[x]
            line = out[row, channel]
            line[:columns] = 0
            for shift in range(across):
                for x in range((width - shift + across - 1) // across):
                    line[x] += peek(sums, x * across + shift)
            for x in range(columns):
                line[x] /= np.float32(count * min(across, width - x * across))
            line[columns:] = line[columns - 1]


@kernel
def _convolve_row(values: np.ndarray, start: int, step: int, count: int, layer: Layer, out: np.ndarray) -> None:
    """Write the responses to `count` patches, `step` values apart, to the rows of `out`, which has BLOCK to spare."""
    taps, panels, bias = layer
    for unit in range(0, len(bias), LANES):
        for first in range(0, count, BLOCK):
            p = block_from(first, count)
            origins = (p[0] * step, p[1] * step, p[2] * step, p[3] * step, p[4] * step, p[5] * step)
            u = products(values[start:], origins, taps, panels, unit * len(taps))
            for j in range(BLOCK):
                store(out, (first + j) * len(bias) + unit, u[j] + load(bias, unit, LANES))


@inlined
def _larger(a: object, b: object) -> object:
    return if_greater(a, b, a, b)


@kernel
def _pool_row(u: np.ndarray, phase: int, pooled: np.ndarray) -> None:
    """Add both polarities of a row of responses to the last two rows of `pooled`, whose windows both hold it."""
    rows, columns, units = len(pooled), pooled.shape[1], u.shape[1]
    zero = splat(0, load(u, 0, LANES))
    for column in range(columns):
        for unit in range(0, units, LANES):
            positive = negative = zero
            for tap in range(len(TRIANGLE)):
                value, weight = load(u, (column * STRIDE + tap) * units + unit, LANES), splat(TRIANGLE[tap], zero)
                positive = positive + weight * _larger(value, zero)
                negative = negative + weight * _larger(zero - value, zero)
            for row, share in ((rows - 2, STRIDE - 1 - phase), (rows - 1, phase + 1)):
                at, weight = (row * columns + column) * 2 * units + unit, splat(share / STRIDE**2, zero)
                store(pooled, at, load(pooled, at, LANES) + weight * positive)
                store(pooled, at + units, load(pooled, at + units, LANES) + weight * negative)


@kernel
def _summarise_row(z: np.ndarray, u: np.ndarray, edges: np.ndarray, cells: np.ndarray) -> None:
    """Take a row of patches z and their responses u into its `cells`: (GRID, SUMMARIES, 2, units)."""
    units, zero = u.shape[1], splat(0, load(u, 0, LANES))
    gains = np.empty((edges[-1], 2), np.float32)
    for position in range(edges[-1]):
        squared, top = np.float32(reference.LENGTH_FLOOR), zero
        for value in z[position]:
            squared += value * value
        for unit in range(0, units, LANES):
            response = load(u, position * units + unit, LANES)
            top = _larger(top, response * response)
        gains[position, 0], gains[position, 1] = 1 / np.sqrt(squared), (1 - largest(top) / squared) ** 4
    for cell in range(GRID):
        for lane in range(0, 2 * units, LANES):
            at, step = cell * SUMMARIES * 2 * units + lane, 2 * units
            sign, unit = splat(1 if lane < units else -1, zero), lane % units
            peak, match = load(cells, at, LANES), load(cells, at + step, LANES)
            novelty, total = load(cells, at + 2 * step, LANES), zero
            for position in range(edges[cell], edges[cell + 1]):
                response = sign * load(u, position * units + unit, LANES)
                cosine = response * splat(peek(gains, 2 * position), zero)
                above = _larger(cosine - splat(reference.THRESHOLD, zero), zero)
                peak, match, total = _larger(response, peak), _larger(cosine, match), total + above * above
                novelty = _larger(response * splat(peek(gains, 2 * position + 1), zero), novelty)
            store(cells, at, peak)
            store(cells, at + step, match)
            store(cells, at + 2 * step, novelty)
            store(cells, at + 3 * step, load(cells, at + 3 * step, LANES) + total)


@kernel
def _summarise(
    level: np.ndarray, first: Layer, basis: Layer, second: Layer, rows: np.ndarray, edges: np.ndarray, out: np.ndarray
) -> None:
    """`pooled` holds the second layer's window of rows and one more. They move up once in STRIDE rows of pixels."""
    width, channels = edges[-1] + SECOND_SIZE - 1, 2 * len(first[2])
    responses = np.empty((level.shape[2] + BLOCK, len(first[2])), np.float32)
    pooled = np.zeros((SECOND_SIZE + 1, width, channels), np.float32)
    z, u = np.empty((width + BLOCK, len(basis[2])), np.float32), np.empty((width + BLOCK, len(second[2])), np.float32)
    pixels, flat, line, cell = level.ravel(), pooled.ravel(), width * channels, 0
    for y in range(len(level) - reference.FIRST_SIZE + 1):
        _convolve_row(pixels, y * level[0].size, 1, STRIDE * (width - 1) + len(TRIANGLE), first, responses)
        _pool_row(responses, y % STRIDE, pooled)
        if y % STRIDE == STRIDE - 2:
            for at in range((SECOND_SIZE - 1) * line, SECOND_SIZE * line, LANES):
                value = load(flat, at, LANES)
                store(flat, at, square_root(value + splat(reference.ROOT_FLOOR, value)))
            if y >= STRIDE * SECOND_SIZE:
                cell += y // STRIDE - SECOND_SIZE == rows[cell + 1]
                _convolve_row(flat, 0, channels, edges[-1], basis, z)
                _convolve_row(z.ravel(), 0, z.shape[1], edges[-1], second, u)
                _summarise_row(z, u, edges, out[cell])
        elif y % STRIDE == STRIDE - 1:
            for at in range(0, SECOND_SIZE * line, LANES):
                store(flat, at, load(flat, at + line, LANES))
            pooled[-1] = 0


def _layer(weight: torch.Tensor, bias: torch.Tensor | None, row: int, column: int, channels: np.ndarray) -> Layer:
    """Return filters for a map whose rows and columns are so many values apart, with channels at those offsets."""
    panels, places = panels_of(weight, LANES).copy(), np.arange(weight.shape[2])
    biases = np.zeros(len(panels) * LANES, np.float32)
    biases[: len(weight)] = 0 if bias is None else bias.numpy(force=True)
    return (places[:, None, None] * row + places[:, None] * column + channels).ravel(), panels, biases


def shrink(x: torch.Tensor, factors: Shape) -> torch.Tensor:
    height, width = map(reference.padded_side, reference.pooled_shape(x.shape[2:], factors))
    out = np.empty((len(x), height, x.shape[1], width), np.float32)
    for picture, level in zip(x.numpy(force=True), out, strict=True):
        _shrink(np.ascontiguousarray(picture), *factors, level)
    return torch.from_numpy(out).transpose(1, 2)


def cell_summaries(x: torch.Tensor, factors: Shape, filters: LevelFilters) -> torch.Tensor:
    pictures, channels, units = x.numpy(force=True), x.shape[1], len(filters.second)
    sides = reference.pooled_shape(x.shape[2:], factors)
    height, width = map(reference.padded_side, sides)
    first = _layer(filters.first, filters.first_bias, channels * width, 1, np.arange(channels) * width)
    lanes = len(first[2])
    polarities = np.add.outer([0, lanes], np.arange(len(filters.first))).ravel()
    basis = _layer(filters.basis, filters.basis_bias, sides[1] * 2 * lanes, 2 * lanes, polarities)
    second = _layer(filters.second, None, 0, 0, np.arange(len(filters.basis)))
    edges = [np.array(reference.cell_edges(side)) for side in sides]
    out = np.zeros((len(x), GRID, GRID, SUMMARIES, 2, len(second[2])), np.float32)

    def fill(begin: int, end: int) -> None:
        level = scratch("level", (height, channels, width), np.float32)
        for sample in range(begin, end):
            _shrink(np.ascontiguousarray(pictures[sample]), *factors, level)
            _summarise(level, first, basis, second, *edges, out[sample])

    run_ranges(fill, len(x), len(x) * height * width * basis[1].size / 64)
    return torch.from_numpy(out[..., :units]).flatten(-2)
