"""Many picture or volume files to samples, on all cores. They are decoded once and kept, or if too many, streamed."""

import math
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import joblib
import numpy as np

from plastica import distributed
from plastica.data.chunks import Chunk, common_channels, decode, decode_chunk, pixel_limit
from plastica.data.dataset import to_dtype
from plastica.data.readers import open_sample
from plastica.data.sample import bytes_in, cause
from plastica.data.storage import Lazy, Samples, allocate, row_statistics, select_rows, slices
from plastica.data.target import Target
from plastica.errors import InputError
from plastica.progress import note, track

BYTES_WORTH_WORKERS = 2**22
BYTES_WORTH_PROCESSES = 2**24
BYTES_WORTH_THREADS = 2**16
"""Files this large are decoded mostly without the GIL. Smaller ones go to processes, which take a moment to start."""
BYTES_PER_OPENING = 4096
PROBED_FILES = 200
MAX_KEPT_CELLS = 2**31
"""Pixels or voxels, for all processes together. More are decoded anew whenever they are needed."""
MAX_PIXELS, ALWAYS_KEPT_SIDE = 2**30, 640
"""Very many large pictures shrink until all together have that many pixels, but never below that side."""
MAX_BRIGHTNESS = 32
"""Floats beyond this are not on the scale of 0 to 1."""


class Decoded(NamedTuple):
    """The samples of many files."""

    samples: Samples
    notes: list[tuple[str, str]]
    """Pairs of a note and its file."""
    fields: dict[str, Any]
    """For the `Dataset`: `skipped`, which has the files that are not among the samples, `originals` and others."""


def usual_size(files: list[str], target: Target) -> tuple[int, ...]:
    """Return the median size of evenly spaced files, shrunk to fit the target's longest side and `MAX_PIXELS`."""
    sizes = []
    for file in files[:: -(-len(files) // PROBED_FILES)]:
        with suppress(Exception), pixel_limit():
            sample = open_sample(file, target)
            spacing = sample.spacing if target.stretch and np.min(sample.spacing) > 0 else 1
            sizes.append(np.multiply(sample.size, spacing) / np.exp(np.log(spacing).mean()))
    dims = Counter(map(len, sizes)).most_common(1)
    size = np.median([each for each in sizes if len(each) == dims[0][0]] or [(1, 1)], axis=0)
    longest = (len(size) == 2 and target.longest_picture_side) or target.longest_side
    affordable = max(ALWAYS_KEPT_SIDE / size.max(), (MAX_PIXELS / len(files) / size.prod()) ** 0.5)
    return tuple(max(1, round(side)) for side in size * min(1, longest / size.max(), affordable))


def _cores() -> int:
    return max(1, joblib.cpu_count() // distributed.local_rank()[1])


def _chunks(files: list[str], size: tuple[int, ...], target: Target, keep: bool) -> Iterator[tuple[slice, Chunk]]:
    """Yield the decoded files in order. Each process decodes some, and gets them all."""
    cost = np.mean([bytes_in(file) for file in files[:: -(-len(files) // 50)]]) + BYTES_PER_OPENING
    parts = slices(len(files), max(1, min(int(2**21 / distributed.broadcast(cost)), 2**22 // math.prod(size))))
    threads = cost > BYTES_WORTH_THREADS
    worthwhile = cost * len(files) > (BYTES_WORTH_WORKERS if threads else BYTES_WORTH_PROCESSES)
    parallel = joblib.Parallel(
        _cores() if worthwhile else 1, prefer="threads" if threads else "processes", return_as="generator"
    )
    own = parts[distributed.rank() :: distributed.world_size()]
    chunks = parallel(joblib.delayed(decode_chunk)(files[part], target, keep) for part in own)
    yield from zip(parts, track(distributed.interleave(chunks, len(parts)), "Reading files", len(parts)), strict=True)


def _streamed(files: list[str], shape: tuple[int, ...], dtype: np.dtype, target: Target) -> Lazy:
    def fetch(rows: np.ndarray) -> np.ndarray:
        out = np.empty((len(rows), *shape), dtype)

        def fill(place: int) -> None:
            try:
                out[place] = to_dtype(decode(file := files[rows[place]], target)[0][: shape[0]], dtype)
            except Exception as error:
                raise InputError(f"{file}: it could be read before, but not now ({cause(error)}); restore it") from None

        with pixel_limit(), ThreadPoolExecutor(_cores()) as pool:
            list(pool.map(fill, range(len(rows))))
        return out

    return Lazy(len(files), fetch)


def decode_all(files: list[str], target: Target) -> Decoded:
    """Decode every file to the target's size, also if it is to be streamed, so that all faults are known at once.

    Grey among colour becomes colour, and 8 bits among 16 become 16.
    """
    size, counts = target.size or (), dict[int, str]()
    keep, done = len(files) * math.prod(size) * distributed.world_size() <= MAX_KEPT_CELLS, list[tuple[slice, Chunk]]()
    with pixel_limit():
        samples: Any = np.empty((0, 0, *size), np.uint8)
        for part, chunk in _chunks(files, size, target, keep):
            counts |= chunk.counts
            channels = common_channels(counts, target.channels)
            dtype = np.result_type(samples.dtype, chunk.samples.dtype)
            if (channels, dtype) != (samples.shape[1], samples.dtype):
                wider = allocate((len(files) * keep, channels, *size), dtype)
                for earlier, _ in done if keep else ():
                    wider[earlier] = to_dtype(samples[earlier], dtype)
                samples = wider
            if keep:
                samples[part] = to_dtype(chunk.samples, dtype)
            done.append((part, chunk._replace(samples=chunk.samples[:0].copy())))
    faults, notes, sizes, depths = dict[str, str](), [], Counter[str](), Counter[str]()
    for _, chunk in done:
        faults |= chunk.faults
        notes += chunk.notes
        for (original, channels, dtype), count in chunk.forms.items():
            sizes["×".join(map(str, original[::-1]))] += count
            depths[f"{channels} × {dtype}"] += count
    if not target.full_scale and "uint" in "".join(depths) and max(chunk.peak for _, chunk in done) > MAX_BRIGHTNESS:
        note(f"the files are stored in several types ({', '.join(depths)}), so all keep their own values")
        return decode_all(files, replace(target, full_scale=1))
    fields = {"skipped": faults, "originals": {"sizes": sizes, "depths": depths}}
    good = np.flatnonzero([file not in faults for file in files])
    if keep:
        return Decoded(select_rows(samples, good) if faults else samples, notes, fields)
    stream = _streamed([files[place] for place in good], samples.shape[1:], samples.dtype, target)
    known = np.concatenate([chunk.known for _, chunk in done])[good]
    for part, chunk in done:
        own = slice(*good.searchsorted([part.start, part.stop]))
        if (chunk.samples.shape, chunk.samples.dtype) != (samples.shape, samples.dtype) and own.start < own.stop:
            known[own] = row_statistics(stream[own])
    stream.known = known
    return Decoded(stream, notes, fields)
