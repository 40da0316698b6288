"""Many small groups of dilated 1-D filters, whose wins are counted as they are found.

Eight groups share a vector, so that no winner is looked for across lanes and no length leaves a remainder.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from plastica.kernels.bank import GROUPS, TALLIES, TAPS, UNITS, Bank
from plastica.kernels.cpu.simd import if_equal, if_greater, load, splat, square_root, store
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
def _mix(signal: np.ndarray, length: int, mix: np.ndarray, differenced: bool, line: np.ndarray) -> None:
    for t in range(length):
        mixed = splat(0, load(line, 0, GROUPS))
        for channel in range(len(signal)):
            value = signal[channel, t]
            if differenced:
                value = signal[channel, min(t + 1, length - 1)] - value
            mixed = mixed + load(mix, channel * GROUPS, GROUPS) * splat(value, mixed)
        store(line, t * GROUPS, mixed)


@kernel
def _search(line: np.ndarray, length: int, gap: int, filters: np.ndarray, found: np.ndarray) -> None:
    """For each position: the winner, its response, and the loser."""
    for t in range(length):
        z = _patch(line, t * GROUPS, gap)
        high = low = _response(z, filters, 0)
        winner = loser = splat(0, high)
        for unit in range(1, UNITS):
            u, name = _response(z, filters, unit * FILTER), splat(unit, high)
            winner, high = if_greater(u, high, name, winner), if_greater(u, high, u, high)
            loser, low = if_greater(low, u, name, loser), if_greater(low, u, u, low)
        store(found, 3 * t * GROUPS, winner)
        store(found, (3 * t + 1) * GROUPS, high)
        store(found, (3 * t + 2) * GROUPS, loser)


@kernel
def _count(found: np.ndarray, length: int, segments: int, gain: float, out: np.ndarray) -> None:
    zero = splat(0, load(found, 0, GROUPS))
    one, share, part_share = splat(1, zero), splat(1 / length, zero), splat(gain**2 / length, zero)
    for unit in range(UNITS):
        name, whole = splat(unit, zero), (zero, zero, zero)
        for segment in range(segments):
            wins = strength = losses = zero
            for t in range(length * segment // segments, length * (segment + 1) // segments):
                winner = load(found, 3 * t * GROUPS, GROUPS)
                wins = wins + if_equal(winner, name, one, zero)
                strength = strength + if_equal(winner, name, load(found, (3 * t + 1) * GROUPS, GROUPS), zero)
                losses = losses + if_equal(load(found, (3 * t + 2) * GROUPS, GROUPS), name, one, zero)
            whole, own = (whole[0] + wins, whole[1] + strength, whole[2] + losses), (wins, strength, losses)
            for tally in range(TALLIES * (segments > 1)):
                store(out, (segment + 1) * PART + (tally * UNITS + unit) * GROUPS, square_root(own[tally] * part_share))
        for tally in range(TALLIES):
            store(out, (tally * UNITS + unit) * GROUPS, square_root(whole[tally] * share))


@kernel
def _tally(first: int, last: int, x: np.ndarray, bank: tuple, out: np.ndarray) -> None:
    mixes, filters, bands, segments, gain = bank
    line = np.empty((x.shape[2] + (TAPS - 1) * bands[:, 0].max()) * GROUPS, np.float32)
    found = np.empty(x.shape[2] * 3 * GROUPS, np.float32)
    for sample in range(first, last):
        length = max(1, x.shape[2] - np.isnan(x[sample, 0]).sum())
        for block in range(len(bands)):
            gap = bands[block, 0] * GROUPS
            margin = TAPS // 2 * gap
            line[:margin] = line[margin + length * GROUPS : 2 * margin + length * GROUPS] = 0
            _mix(x[sample], length, mixes[block], bands[block, 1] > 0, line[margin:])
            _search(line, length, gap, filters[block], found)
            _count(found, length, segments, gain, out[sample, block])


def tallies(x: Tensor, bank: Bank) -> Tensor:
    """The whitening is folded into the filters for this call alone."""
    filters = np.matmul(bank.filters.numpy(force=True), bank.basis.numpy(force=True))
    filters = np.ascontiguousarray(filters.reshape(-1, GROUPS, UNITS, TAPS + 1).transpose(0, 2, 3, 1))
    blocks = np.repeat(bank.bands, len(filters) // len(bank.bands), 0)
    mixes = np.ascontiguousarray(bank.mixes.numpy(force=True).reshape(len(blocks), GROUPS, -1).swapaxes(1, 2))
    out = np.empty((len(x), len(blocks), PART * (1 + bank.segments * (bank.segments > 1))), np.float32)
    signals, cycles = np.ascontiguousarray(x.numpy(force=True)), 70 * len(x) * x.shape[2] * len(blocks)
    run_ranges(_tally, len(x), cycles, signals, (mixes, filters, blocks, bank.segments, bank.gain), out)
    return torch.from_numpy(out.reshape(len(x), -1))
