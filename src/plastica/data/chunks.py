"""A few picture or volume files to one array."""

import warnings
from collections import Counter
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from plastica.data.dataset import to_dtype
from plastica.data.pixels import resized
from plastica.data.readers import open_sample
from plastica.data.sample import Sample, cause
from plastica.data.storage import row_statistics
from plastica.data.target import Target
from plastica.errors import InputError


def pixel_limit() -> AbstractContextManager[Any]:
    """Turn Pillow's warning of a picture past 89 megapixels into an error."""
    return warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning)


def decode(file: str, target: Target) -> tuple[np.ndarray, Sample]:
    """Return a file's values at the target's size, and the opened file."""
    sample, size = open_sample(file, target), target.size or ()
    if len(sample.size) != len(size):
        raise ValueError(f"its size is {sample.size}, where samples of size {size} are needed")
    values = sample.load()
    own = sample.measured and (target.full_scale or 1) == 1 and values.dtype.kind == "u"
    values = resized(values.astype(np.float32) if own else values, size, target.stretch)
    if target.full_scale == 1 or (sample.measured and target.full_scale):
        values = values / np.float32(target.full_scale)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError("it holds NaN or inf")
    return values, sample


def common_channels(counts: dict[int, str], wanted: int | None) -> int:
    """Return the number of channels for all, given a file for each number. Only grey and colour mix."""
    most = wanted or max(counts, default=1)
    for count, file in counts.items():
        if count != most and (count, most) != (1, 3):
            others = f"the run was fitted on {most}" if wanted else f"{counts[most]} has {most}"
            raise InputError(f"{file}: it has {count} channels, but {others}; convert it, or remove it")
    return most


class Chunk(NamedTuple):
    """Decoded files. One that cannot be read keeps its place, as zeros."""

    samples: np.ndarray
    known: np.ndarray | None
    """If the chunk is not to be kept: its samples are measured, and `samples` has no rows."""
    faults: dict[str, str]
    notes: list[tuple[str, str]]
    """Pairs of a note and its file."""
    forms: Counter[tuple[tuple[int, ...], int, np.dtype]]
    """How many files had each size, number of channels and type."""
    counts: dict[int, str]
    """A file for each number of channels."""
    peak: float
    """The largest value in a file that is not 8- or 16-bit."""


def decode_chunk(files: list[str], target: Target, keep: bool) -> Chunk:
    """Decode `files` to one number of channels and one type."""
    found, faults, notes, forms = {}, {}, [], Counter[Any]()
    with pixel_limit():
        for file in files:
            try:
                values, sample = decode(file, target)
            # A decoder can fail on a damaged file in any way at all.
            except Exception as error:
                faults[str(file)] = cause(error)
                continue
            notes += [(text, str(file)) for text in sample.notes]
            forms[sample.size, len(values), values.dtype] += 1
            found[file] = values[:1] if target.channels == 1 and (values == values[0]).all() else values
    counts = {len(values): file for file, values in found.items()}
    peak = max((float(abs(values).max()) for values in found.values() if values.dtype.kind == "f"), default=0)
    dtype = np.result_type(np.uint8, *{values.dtype for values in found.values()})
    chunk = np.zeros((len(files), common_channels(counts, target.channels), *(target.size or ())), dtype)
    for row, file in zip(chunk, files, strict=True):
        if file in found:
            row[:] = to_dtype(found[file], dtype)
    kept, known = (chunk, None) if keep else (chunk[:0].copy(), row_statistics(chunk))
    return Chunk(kept, known, faults, notes, forms, counts, peak)
