"""Signals of unequal length, with gaps, or too long to take whole. NaN is a gap, or at the end padding."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np

from plastica.data.dataset import Dataset
from plastica.data.storage import Lazy, Samples, allocate, map_rows, padded, spans


class Ragged(Lazy):
    """(channels, time) arrays, which are padded to the longest only when they are asked for."""

    def __init__(self, rows: Sequence[np.ndarray]) -> None:
        self.rows, length = rows, max(row.shape[1] for row in rows)
        dtype = np.result_type(np.float32, *{row.dtype for row in rows})

        def fetch(places: np.ndarray) -> np.ndarray:
            out = np.full((len(places), len(rows[0]), length), np.nan, dtype)
            for line, place in zip(out, places.tolist(), strict=True):
                line[:, : rows[place].shape[1]] = rows[place]
            return out

        super().__init__(len(rows), fetch)


def resampled(values: np.ndarray, rate: float | None, wanted: float | None, sound: bool = False) -> np.ndarray:
    """Return `values` with the last axis at the `wanted` rate, if both are known. Sound is silent beyond its ends."""
    if not rate or not wanted or rate == wanted:
        return values
    from scipy.signal import resample_poly

    ratio = Fraction(wanted / rate).limit_denominator(10**6)
    return resample_poly(values, *ratio.as_integer_ratio(), axis=-1, padtype="constant" if sound else "line")


def _length(signal: np.ndarray) -> int:
    """Return the length up to the last value in any channel."""
    return signal.shape[1] - int((~np.isnan(signal)).any(0)[::-1].argmax())


def fill_gaps(batch: np.ndarray, padded: bool, usual: Sequence[float] | np.ndarray | None = None) -> np.ndarray:
    """Return `batch` with straight lines across its gaps, and each channel's first and last values held.

    Where `padded`, a signal's end stays NaN. A channel with no values at all takes its `usual` one, or zero.
    """
    if batch.dtype.kind != "f" or not (missing := np.isnan(batch)).any():
        return batch
    ends = np.array([_length(signal) if padded else batch.shape[2] for signal in batch])
    batch = batch.copy()
    for row, channel in np.argwhere((missing & (np.arange(batch.shape[2]) < ends[:, None, None])).any(2)):
        known, line = np.flatnonzero(~missing[row, channel]), batch[row, channel, : ends[row]]
        level = 0 if usual is None else usual[channel]
        line[:] = np.interp(np.arange(len(line)), known, line[known]) if len(known) else level
    return batch


def trim_padding(parts: list[Dataset]) -> list[Dataset]:
    """Return the parts without the padding that none of them needs, so that other data's length decides nothing."""
    if len(parts[0].shape) != 2:
        return parts
    longest = max(
        _length(part.samples[span].reshape(-1, part.shape[1])) for part in parts for span in spans(part.samples)
    )
    if longest == parts[0].shape[1]:
        return parts
    return [replace(part, samples=map_rows(part.samples, lambda rows: rows[..., :longest])) for part in parts]


def _recordings(samples: Samples) -> Sequence[np.ndarray]:
    return samples.rows if isinstance(samples, Ragged) else samples  # type: ignore[return-value]


def windows(data: Dataset, window: float | None, rate: int | None) -> Dataset:
    """Cut each recording longer than `window`, in seconds if there is a `rate`, into equal windows.

    Windows keep their recording's name and label. One that is all gap is left out.
    """
    size = max(1, round((window or 0) * (rate or 1)))
    if len(data.shape) != 2 or not window or data.shape[1] <= size:
        return data
    rows, pieces = _recordings(data.samples), list[tuple[int, ...]]()
    for place in range(len(data)):
        length = _length(row := rows[place])
        edges = np.linspace(0, length, -(-length // size) + 1).round().astype(int).tolist()
        own = [(place, *ends) for ends in pairwise(edges) if not np.isnan(row[:, slice(*ends)]).all()]
        pieces += own or [(place, 0, 1)]
    owners, starts, stops = np.array(pieces).T
    shape = len(pieces), data.shape[0], int((stops - starts).max())
    samples, held = allocate(shape, np.result_type(data.samples.dtype, np.float32)), (-1, row)
    for number, (place, start, stop) in enumerate(pieces):
        held = held if held[0] == place else (place, rows[place])
        samples[number : number + 1] = padded(held[1][None, :, start:stop], shape[2])
    return replace(data.subset(owners, samples), recordings=owners, starts=starts)


def by_recording(data: Dataset, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the place of each recording's first window, and the mean of its windows' `outputs`."""
    if data.recordings is None:
        return np.arange(len(data)), outputs
    firsts = data.firsts
    counts = np.diff(firsts, append=len(data))[:, None].astype(outputs.dtype)
    return firsts, np.add.reduceat(outputs, firsts) / counts
