"""Winners, patch sums and flattening for a dense input, such as the pictures that a first layer sees."""

import numpy as np
import torch

from plastica.kernels.cpu.products import BLOCK, block_from, products
from plastica.kernels.cpu.simd import LANES, if_greater, load, peek, splat, store
from plastica.kernels.cpu.threads import inlined, kernel, ranges, run, run_ranges, scratch, threads_for
from plastica.kernels.geometry import as_weight, channels_last, filter_rows, patch_layout
from plastica.kernels.window import Window


@inlined
def _leading(score: object, unit: int, best: object, who: object) -> tuple[object, object]:
    return if_greater(score, best, score, best), if_greater(score, best, splat(unit, who), who)


@kernel
def _winners(
    first: int,
    last: int,
    values: np.ndarray,
    corners: np.ndarray,
    taps: np.ndarray,
    filters: np.ndarray,
    biases: np.ndarray,
    panel: np.ndarray,
    won: np.ndarray,
) -> None:
    """Lanes are positions, so the search never looks across a vector. `panel` holds LANES patches, then their
    responses."""
    units, size = filters.shape
    leaders = np.zeros(LANES, np.int32)
    origins, columns = np.zeros(LANES, np.int64), np.arange(size)
    sample, position = divmod(first, len(corners))
    for start in range(first, last, LANES):
        count = min(LANES, last - start)
        for lane in range(count):
            origins[lane] = sample * values.shape[1] + corners[position]
            position += 1
            if position == len(corners):
                sample, position = sample + 1, 0
        for lane in range(0, LANES, 4):
            a, b, c, d = origins[lane], origins[lane + 1], origins[lane + 2], origins[lane + 3]
            if b == a + 1 and c == a + 2 and d == a + 3:
                for k in range(size):
                    store(panel, k * LANES + lane, load(values, a + peek(taps, k), 4))
                continue
            for k in range(size):
                tap = taps[k]
                panel[k, lane], panel[k, lane + 1] = peek(values, a + tap), peek(values, b + tap)
                panel[k, lane + 2], panel[k, lane + 3] = peek(values, c + tap), peek(values, d + tap)
        for unit in range(0, units, BLOCK):
            block = block_from(unit, units)
            rows = block[0] * size, block[1] * size, block[2] * size, block[3] * size, block[4] * size, block[5] * size
            tile = products(filters, rows, columns, panel, 0)
            for j in range(BLOCK):
                store(panel, (size + unit + j) * LANES, tile[j])
        for row in range(len(biases)):
            first_bias = row * biases.shape[1]
            best, who = splat(-np.inf, load(panel, 0, LANES)), splat(0, load(leaders, 0, LANES))
            if biases.shape[1] == units:
                for unit in range(units):
                    u = load(panel, (size + unit) * LANES, LANES)
                    best, who = _leading(u + splat(peek(biases, first_bias + unit), u), unit, best, who)
            else:
                other_best, other = best, who
                for unit in range(units):
                    u = load(panel, (size + unit) * LANES, LANES)
                    best, who = _leading(u + splat(peek(biases, first_bias + unit), u), unit, best, who)
                    negated = splat(peek(biases, first_bias + units + unit), u) - u
                    other_best, other = _leading(negated, units + unit, other_best, other)
                who = if_greater(other_best, best, other, who)
            store(leaders, 0, who)
            for lane in range(count):
                won[row, np.uint64(start + lane)] = leaders[lane]


def winners(x: torch.Tensor, weight: torch.Tensor, window: Window, biases: np.ndarray) -> np.ndarray:
    values, corners, taps = patch_layout(x, window)
    filters = filter_rows(weight)
    won = np.empty((len(biases), len(x) * len(corners)), np.int32)

    def search(span: tuple[int, int]) -> None:
        panel = scratch("panel", (len(taps) + len(filters) + BLOCK, LANES), np.float32)
        _winners(*span, values, corners, taps, filters, biases, panel, won)

    threads = threads_for(won.shape[1] * filters.size / 8)
    run(search, ranges(won.shape[1], 2 * threads), threads)
    return won


@kernel
def _add_patches(values: np.ndarray, corners: np.ndarray, taps: np.ndarray, won: np.ndarray, sums: np.ndarray) -> None:
    for sample in range(len(values)):
        for position in range(len(corners)):
            origin = sample * values.shape[1] + corners[position]
            unit = np.uint32(won[sample, position])
            for k in range(len(taps)):
                sums[unit, k] += peek(values, origin + taps[k])


def patch_sums(x: torch.Tensor, won: np.ndarray, window: Window, units: int) -> torch.Tensor:
    values, corners, taps = patch_layout(x, window)
    spans = ranges(len(x), threads_for(won.size * len(taps)))
    sums = np.zeros((len(spans), units, len(taps)), np.float64)

    def add(part: int) -> None:
        samples = slice(*spans[part])
        _add_patches(values[samples], corners, taps, won[samples], sums[part])

    run(add, range(len(spans)), len(spans))
    return as_weight(sums.sum(0), window)


@kernel
def _channels_first(first: int, last: int, maps: np.ndarray, out: np.ndarray) -> None:
    _, cells, channels = maps.shape
    for sample in range(first, last):
        for cell in range(cells):
            for channel in range(channels):
                out[np.uint64(sample), channel, cell] = peek(maps, (sample * cells + cell) * channels + channel)


def flatten(x: torch.Tensor) -> torch.Tensor:
    last = channels_last(x)
    if x.is_contiguous() or not last.flags.c_contiguous:
        return x.flatten(1)
    maps = last.reshape(len(x), -1, x.shape[1])
    out = np.empty(maps.swapaxes(1, 2).shape, np.float32)
    run_ranges(_channels_first, len(x), out.size, maps, out)
    return torch.from_numpy(out).flatten(1)
