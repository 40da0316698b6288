"""Many picture or volume files to samples, on all cores. They are decoded once and kept, or if too many, streamed."""

import math
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import joblib
import numpy as np

from plastica import distributed
from plastica.data import pictures, stacks
from plastica.data.chunks import Chunk, cause, common_channels, decode, decode_chunk, strictly
from plastica.data.dataset import deepen
from plastica.data.members import bytes_in
from plastica.data.storage import Lazy, Samples, allocate, measured, selected, slices
from plastica.data.target import Target
from plastica.errors import InputError
from plastica.progress import track

BYTES_WORTH_WORKERS = 2**22
BYTES_WORTH_PROCESSES = 2**24
BYTES_WORTH_THREADS = 2**16
"""Files this large are decoded mostly without the GIL. Smaller ones go to processes, which take a moment to start."""
BYTES_PER_OPENING = 4096
PROBED_FILES = 200
MOST_KEPT_CELLS = 2**31
"""Pixels or voxels, for all processes together. More are decoded anew whenever they are needed."""


class Decoded(NamedTuple):
    samples: Samples
    faults: dict[str, str]
    """The files that are not among the samples, with the cause."""
    originals: dict[str, Counter[str]]


def _usual_size(files: list[str], target: Target) -> tuple[int, ...]:
    """The median size of evenly spaced files, shrunk to fit `longest_side`."""
    sizes = []
    for file in files[:: -(-len(files) // PROBED_FILES)]:
        with suppress(Exception):
            if (stack := stacks.opened(file)) and target.stretch:
                sizes.append(np.multiply(stack.size, stack.spacing) / np.exp(np.log(stack.spacing).mean()))
            else:
                sizes.append(np.array(stack.size if stack else pictures.upright_size(file)))
    dims = Counter(map(len, sizes)).most_common(1)
    size = np.median([each for each in sizes if len(each) == dims[0][0]] or [(1, 1)], axis=0)
    return tuple(max(1, round(side)) for side in size * min(1, target.longest_side / size.max()))


def _cores() -> int:
    return max(1, joblib.cpu_count() // distributed.local_rank()[1])


def _chunks(files: list[str], size: tuple[int, ...], target: Target, keep: bool) -> Iterator[tuple[slice, Chunk]]:
    """Each process decodes some, and gets them all."""
    cost = np.mean([bytes_in(file) for file in files[:: -(-len(files) // 50)]]) + BYTES_PER_OPENING
    parts = slices(len(files), max(1, min(int(2**21 / distributed.broadcast(cost)), 2**22 // math.prod(size))))
    threads = cost > BYTES_WORTH_THREADS
    worthwhile = cost * len(files) > (BYTES_WORTH_WORKERS if threads else BYTES_WORTH_PROCESSES)
    parallel = joblib.Parallel(
        _cores() if worthwhile else 1, prefer="threads" if threads else "processes", return_as="generator"
    )
    own = parts[distributed.rank() :: distributed.world_size()]
    chunks = parallel(
        joblib.delayed(decode_chunk)(files[part], size, target.channels, target.stretch, keep) for part in own
    )
    for chunk, part in zip(
        track(distributed.interleave(chunks, len(parts)), "Reading files", len(parts)), parts, strict=True
    ):
        yield part, chunk


def _streamed(files: list[str], shape: tuple[int, ...], dtype: np.dtype, stretch: bool) -> Lazy:
    def fetch(rows: np.ndarray) -> np.ndarray:
        out = np.empty((len(rows), *shape), dtype)

        def fill(place: int) -> None:
            try:
                values = decode(file := files[rows[place]], shape[1:], stretch)[0]
                out[place] = deepen(values[: shape[0]], dtype)
            except Exception as error:
                raise InputError(
                    f"{file}: it could be read before, but not now ({cause(error)}); restore it"
                ) from error

        with strictly(), ThreadPoolExecutor(_cores()) as pool:
            list(pool.map(fill, range(len(rows))))
        return out

    return Lazy(len(files), fetch)


def decode_all(files: list[str], target: Target) -> Decoded:
    """Grey among colour becomes colour, and 8 bits among 16 become 16. Every file is decoded here, also if it is to
    be streamed, so that all faults are known before any training."""
    faults, counts, originals = dict[str, str](), dict[int, str](), {"sizes": Counter[str](), "depths": Counter[str]()}
    with strictly():
        size = target.size or _usual_size(files, target)
        keep, done = (
            len(files) * math.prod(size) * distributed.world_size() <= MOST_KEPT_CELLS,
            list[tuple[slice, Chunk]](),
        )
        samples: Any = np.empty((0, 0, *size), np.uint8)
        for part, chunk in _chunks(files, size, target, keep):
            faults |= chunk.faults
            counts |= chunk.counts
            for name, counter in originals.items():
                counter.update(chunk.originals[name])
            channels, dtype = (
                common_channels(counts, target.channels),
                np.result_type(samples.dtype, chunk.samples.dtype),
            )
            if (channels, dtype) != (samples.shape[1], samples.dtype):
                wider = allocate((len(files) * keep, channels, *size), dtype)
                for earlier, _ in done if keep else ():
                    wider[earlier] = deepen(samples[earlier], dtype)
                samples = wider
            if keep:
                samples[part] = deepen(chunk.samples, dtype)
            done.append((part, chunk._replace(samples=chunk.samples[:0].copy(), originals={})))
    good = np.flatnonzero([file not in faults for file in files])
    if keep:
        return Decoded(selected(samples, good) if faults else samples, faults, originals)
    stream = _streamed([files[place] for place in good], samples.shape[1:], samples.dtype, target.stretch)
    known = np.concatenate([chunk.known for _, chunk in done])[good]
    for part, chunk in done:
        own = slice(*good.searchsorted([part.start, part.stop]))
        if (chunk.samples.shape, chunk.samples.dtype) != (samples.shape, samples.dtype) and own.start < own.stop:
            known[own] = measured(stream[own])
    stream.known = known
    return Decoded(stream, faults, originals)
