"""Many small groups of dilated 1-D filters, whose wins are counted as they are found.

Eight groups share a vector, so that no winner is looked for across lanes and no length leaves a remainder.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from plastica.kernels.bank import GROUPS, TALLIES, TAPS, UNITS, Bank
from plastica.kernels.cpu.simd import if_equal, if_greater, load, peek, splat, square_root, store
from plastica.kernels.cpu.threads import inlined, kernel, run_ranges

FILTER = (TAPS + 1) * GROUPS
"""Floats in one unit's taps and offset, for eight groups."""
PART = TALLIES * UNITS * GROUPS
"""Features of one block in one part of the series."""


@inlined
def _patch(line: np.ndarray, at: int, gap: int) -> tuple:
    a, b, c = load(line, at, GROUPS), load(line, at + gap, GROUPS), load(line, at + 2 * gap, GROUPS)
    d, e, f = load(line, at + 3 * gap, GROUPS), load(line, at + 4 * gap, GROUPS), load(line, at + 5 * gap, GROUPS)
    g, h, i = load(line, at + 6 * gap, GROUPS), load(line, at + 7 * gap, GROUPS), load(line, at + 8 * gap, GROUPS)
    return a, b, c, d, e, f, g, h, i


@inlined
def _response(z: tuple, filters: np.ndarray, at: int) -> Any:
    a, b, c, d, e, f, g, h, i = _patch(filters, at, GROUPS)
    early = load(filters, at + TAPS * GROUPS, GROUPS) + a * z[0] + b * z[1] + c * z[2] + d * z[3]
    return early + (e * z[4] + f * z[5] + g * z[6] + h * z[7] + i * z[8])


@kernel
def _look(sums: np.ndarray, length: int, width: int, differenced: bool, seen: np.ndarray) -> None:
    """`reference.line` for each channel."""
    for channel in range(len(sums)):
        own, out = sums[channel], seen[channel]
        for t in range(length - differenced):
            begin, end = np.uint64(max(t - width // 2, 0)), np.uint64(min(t - width // 2 + width, length))
            total = own[end] - own[begin]
            if differenced:
                begin, end = np.uint64(max(t + 1 - width // 2, 0)), np.uint64(min(t + 1 - width // 2 + width, length))
                total = own[end] - own[begin] - total
            out[np.uint64(t)] = total * (1 / width)
        out[length - differenced :] = 0


@kernel
def _mix(seen: np.ndarray, length: int, mix: np.ndarray, line: np.ndarray) -> None:
    for t in range(length):
        mixed = splat(0, load(line, 0, GROUPS))
        for channel in range(len(seen)):
            value = peek(seen, channel * seen.shape[1] + t)
            mixed = mixed + load(mix, channel * GROUPS, GROUPS) * splat(value, mixed)
        store(line, t * GROUPS, mixed)


@kernel
def _search(line: np.ndarray, positions: int, stride: int, gap: int, filters: np.ndarray, found: np.ndarray) -> None:
    """For each position: the winner, its response, and the loser."""
    for t in range(positions):
        z = _patch(line, t * stride * GROUPS, gap)
        high = low = _response(z, filters, 0)
        winner = loser = splat(0, high)
        for unit in range(1, UNITS):
            u, name = _response(z, filters, unit * FILTER), splat(unit, high)
            winner, high = if_greater(u, high, name, winner), if_greater(u, high, u, high)
            loser, low = if_greater(low, u, name, loser), if_greater(low, u, u, low)
        store(found, 3 * t * GROUPS, winner)
        store(found, (3 * t + 1) * GROUPS, high)
        store(found, (3 * t + 2) * GROUPS, loser)


@inlined
def _counted(totals: tuple, unit: int, winner: Any, high: Any, loser: Any) -> tuple:
    name, zero = splat(unit, high), splat(0, high)
    return (
        totals[0] + if_equal(winner, name, splat(1, high), zero),
        totals[1] + if_equal(winner, name, high, zero),
        totals[2] + if_equal(loser, name, splat(1, high), zero),
    )


@kernel
def _count(found: np.ndarray, begin: int, end: int, out: np.ndarray) -> None:
    """Two units at a time, so that no addition waits for the last."""
    zero = splat(0, load(found, 0, GROUPS))
    for unit in range(0, UNITS, 2):
        a = b = zero, zero, zero
        for at in range(3 * GROUPS * begin, 3 * GROUPS * end, 3 * GROUPS):
            winner, high = load(found, at, GROUPS), load(found, at + GROUPS, GROUPS)
            loser = load(found, at + 2 * GROUPS, GROUPS)
            a, b = _counted(a, unit, winner, high, loser), _counted(b, unit + 1, winner, high, loser)
        for tally in range(TALLIES):
            store(out, (tally * UNITS + unit) * GROUPS, a[tally])
            store(out, (tally * UNITS + unit + 1) * GROUPS, b[tally])


@kernel
def _summarise(found: np.ndarray, length: int, stride: int, segments: int, gain: float, out: np.ndarray) -> None:
    positions = -(-length // stride)
    _count(found, 0, positions, out)
    for segment in range(segments * (segments > 1)):
        begin, end = length * segment // segments, length * (segment + 1) // segments
        _count(found, -(-begin // stride), -(-end // stride), out[(segment + 1) * PART :])
    for at in range(0, len(out), GROUPS):
        sums = load(out, at, GROUPS)
        store(out, at, square_root(sums * splat((1 if at < PART else gain**2) / positions, sums)))


@kernel
def _tally(first: int, last: int, x: np.ndarray, bank: tuple, out: np.ndarray) -> None:
    mixes, filters, bands, segments, gain = bank
    line = np.empty((x.shape[2] + (TAPS - 1) * bands[:, 0].max()) * GROUPS, np.float32)
    found = np.empty(x.shape[2] * 3 * GROUPS, np.float32)
    sums, seen = np.zeros((x.shape[1], x.shape[2] + 1)), np.empty(x.shape[1:], np.float32)
    for sample in range(first, last):
        length = max(1, x.shape[2] - np.isnan(x[sample, 0]).sum())
        for channel in range(len(sums)):
            for t in range(length):
                sums[channel, t + 1] = sums[channel, t] + x[sample, channel, t]
        for band in range(len(bands)):
            dilation, differenced, width, stride = bands[band]
            margin = TAPS // 2 * dilation * GROUPS
            line[:margin] = line[margin + length * GROUPS : 2 * margin + length * GROUPS] = 0
            _look(sums, length, width, differenced > 0, seen)
            for block in range(band * len(mixes) // len(bands), (band + 1) * len(mixes) // len(bands)):
                _mix(seen, length, mixes[block], line[margin:])
                _search(line, -(-length // stride), stride, dilation * GROUPS, filters[block], found)
                _summarise(found, length, stride, segments, gain, out[sample, block])


def tallies(x: Tensor, bank: Bank) -> Tensor:
    """The whitening is folded into the filters for this call alone."""
    filters = np.matmul(bank.filters.numpy(force=True), bank.basis.numpy(force=True))
    filters = np.ascontiguousarray(filters.reshape(-1, GROUPS, UNITS, TAPS + 1).transpose(0, 2, 3, 1))
    mixes = np.ascontiguousarray(bank.mixes.numpy(force=True).reshape(len(filters), GROUPS, -1).swapaxes(1, 2))
    out = np.empty((len(x), len(filters), PART * (1 + bank.segments * (bank.segments > 1))), np.float32)
    signals, cycles = np.ascontiguousarray(x.numpy(force=True)), 70 * len(x) * x.shape[2] * len(filters)
    run_ranges(_tally, len(x), cycles, signals, (mixes, filters, np.array(bank.bands), bank.segments, bank.gain), out)
    return torch.from_numpy(out.reshape(len(x), -1))
