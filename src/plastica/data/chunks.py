"""A few picture or volume files to one array."""

import warnings
from collections import Counter
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from plastica.data import pictures, stacks
from plastica.data.dataset import deepen
from plastica.data.storage import measured
from plastica.errors import InputError


def strictly() -> AbstractContextManager[Any]:
    """Pillow only warns of a picture past its limit of 89 megapixels; here that is a refusal."""
    return warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning)


def decode(file: str, size: tuple[int, ...], stretch: bool) -> tuple[np.ndarray, tuple[int, ...]]:
    stack = stacks.opened(file)
    if len(own := stack.size if stack else ("height", "width")) != len(size):
        raise ValueError(f"its size is ({', '.join(map(str, own))}), where samples of size {size} are needed")
    values, original = (
        (stacks.resized(stack.load(), size, stretch), stack.size) if stack else pictures.decode(file, size, stretch)
    )
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError("it holds NaN or inf")
    return values, original


def cause(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "it is empty, or no kind of picture that Pillow knows"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def common_channels(counts: dict[int, str], wanted: int | None) -> int:
    """Grey goes with colour, and nothing else mixes. `counts` has a file for each number of channels."""
    most = wanted or max(counts, default=1)
    for count, file in counts.items():
        if count != most and (count, most) != (1, 3):
            others = f"the run was fitted on {most}" if wanted else f"{counts[most]} has {most}"
            raise InputError(f"{file}: it has {count} channels, but {others}; convert it, or remove it")
    return most


class Chunk(NamedTuple):
    """A file that cannot be read keeps its place, as zeros."""

    samples: np.ndarray
    known: np.ndarray | None
    """If the chunk is not to be kept: its samples are measured, and `samples` has no rows."""
    faults: dict[str, str]
    originals: dict[str, Counter[str]]
    counts: dict[int, str]
    """A file for each number of channels."""


def decode_chunk(files: list[str], size: tuple[int, ...], wanted: int | None, stretch: bool, keep: bool) -> Chunk:
    found, faults, kinds = {}, {}, Counter[tuple[tuple[int, ...], int, np.dtype]]()
    with strictly():
        for file in files:
            try:
                values, original = decode(file, size, stretch)
            # A decoder can fail on a damaged file in any way at all.
            except Exception as error:
                faults[str(file)] = cause(error)
                continue
            kinds[original, len(values), values.dtype] += 1
            found[file] = values[:1] if wanted == 1 and (values == values[0]).all() else values
    originals = {"sizes": Counter[str](), "depths": Counter[str]()}
    for (original, channels, depth), count in kinds.items():
        originals["sizes"]["×".join(map(str, original[::-1]))] += count
        originals["depths"][f"{channels} × {depth}"] += count
    counts = {len(values): file for file, values in found.items()}
    dtype = np.result_type(np.uint8, *{values.dtype for values in found.values()})
    chunk = np.zeros((len(files), common_channels(counts, wanted), *size), dtype)
    for row, file in zip(chunk, files, strict=True):
        if file in found:
            row[:] = deepen(found[file], dtype)
    return Chunk(chunk if keep else chunk[:0].copy(), None if keep else measured(chunk), faults, originals, counts)
