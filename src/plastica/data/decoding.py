"""Many picture or volume files to one array, each decoded once, on all cores."""

import warnings
from collections import Counter
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
from PIL import Image, UnidentifiedImageError

from plastica.data import pictures, stacks
from plastica.data.dataset import deepen
from plastica.data.storage import Samples, allocate, selected, slices
from plastica.data.target import Target
from plastica.errors import InputError
from plastica.progress import track

BYTES_WORTH_WORKERS = 2**22
BYTES_WORTH_PROCESSES = 2**24
BYTES_WORTH_THREADS = 2**16
"""Files this large are decoded mostly without the GIL. Smaller ones go to processes, which take a moment to start."""
BYTES_PER_OPENING = 4096
PROBED_FILES = 200


class Decoded(NamedTuple):
    samples: Samples
    faults: dict[str, str]
    """The files that are not among the samples, with the cause."""
    originals: dict[str, Counter[str]]


def _strictly() -> AbstractContextManager[Any]:
    """Pillow only warns of a picture past its limit of 89 megapixels; here that is a refusal."""
    return warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning)


def _usual_size(files: list[str], longest_side: int) -> tuple[int, ...]:
    """The median size of evenly spaced files, shrunk to fit `longest_side`."""
    sizes = []
    for file in files[:: -(-len(files) // PROBED_FILES)]:
        with suppress(Exception):
            sizes.append(stack.size if (stack := stacks.opened(file)) else pictures.upright_size(file))
    dims = Counter(map(len, sizes)).most_common(1)
    size = np.median([each for each in sizes if len(each) == dims[0][0]] or [(1, 1)], axis=0)
    return tuple(max(1, round(side)) for side in size * min(1, longest_side / size.max()))


def _decode(file: str, size: tuple[int, ...]) -> tuple[np.ndarray, tuple[int, ...]]:
    stack = stacks.opened(file)
    if len(own := stack.size if stack else ("height", "width")) != len(size):
        raise ValueError(f"its size is ({', '.join(map(str, own))}), where samples of size {size} are needed")
    values, original = (stacks.resized(stack.load(), size), stack.size) if stack else pictures.decode(file, size)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError("it holds NaN or inf")
    return values, original


def cause(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "it is empty, or no kind of picture that Pillow knows"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _channels(counts: dict[int, str], wanted: int | None) -> int:
    """Grey goes with colour, and nothing else mixes. `counts` has a file for each number of channels."""
    most = wanted or max(counts, default=1)
    for count, file in counts.items():
        if count != most and (count, most) != (1, 3):
            others = f"the run was fitted on {most}" if wanted else f"{counts[most]} has {most}"
            raise InputError(f"{file}: it has {count} channels, but {others}; convert it, or remove it")
    return most


def _decode_chunk(files: list[str], size: tuple[int, ...], wanted: int | None) -> tuple[Decoded, dict[int, str]]:
    """A file that cannot be read keeps its place, as zeros."""
    found, faults, originals = {}, {}, {"sizes": Counter[str](), "depths": Counter[str]()}
    with _strictly():
        for file in files:
            try:
                values, original = _decode(file, size)
            # A decoder can fail on a damaged file in any way at all.
            except Exception as error:
                faults[file] = cause(error)
                continue
            originals["sizes"]["×".join(map(str, original[::-1]))] += 1
            originals["depths"][f"{len(values)} × {values.dtype}"] += 1
            found[file] = values[:1] if wanted == 1 and (values == values[0]).all() else values
    counts = {len(values): file for file, values in found.items()}
    dtype = np.result_type(np.uint8, *{values.dtype for values in found.values()})
    chunk = np.zeros((len(files), _channels(counts, wanted), *size), dtype)
    for row, file in zip(chunk, files, strict=True):
        if file in found:
            row[:] = deepen(found[file], dtype)
    return Decoded(chunk, faults, originals), counts


def decode_all(files: list[str], target: Target) -> Decoded:
    """Grey among colour becomes colour, and 8 bits among 16 become 16."""
    with _strictly():
        size = target.size or _usual_size(files, target.longest_side)
        probe = [Path(file) for file in files[:: -(-len(files) // 50)]]
        cost = sum(file.stat().st_size for file in probe if file.is_file()) / len(probe) + BYTES_PER_OPENING
        parts = slices(len(files), max(1, min(int(2**21 / cost), 2**22 // int(np.prod(size)))))
        threads = cost > BYTES_WORTH_THREADS
        worthwhile = cost * len(files) > (BYTES_WORTH_WORKERS if threads else BYTES_WORTH_PROCESSES)
        parallel = joblib.Parallel(
            -1 if worthwhile else 1, prefer="threads" if threads else "processes", return_as="generator"
        )
        chunks = parallel(joblib.delayed(_decode_chunk)(files[part], size, target.channels) for part in parts)
        samples: Any = np.empty((0, 0, *size), np.uint8)
        faults, counts, originals = (
            dict[str, str](),
            dict[int, str](),
            {"sizes": Counter[str](), "depths": Counter[str]()},
        )
        for (chunk, own_counts), part in zip(track(chunks, "Reading files", len(parts)), parts, strict=True):
            faults |= chunk.faults
            counts |= own_counts
            for name, counter in originals.items():
                counter.update(chunk.originals[name])
            channels, dtype = _channels(counts, target.channels), np.result_type(samples.dtype, chunk.samples.dtype)
            if (channels, dtype) != (samples.shape[1], samples.dtype):
                wider = allocate((len(files), channels, *size), dtype)
                for done in parts[: parts.index(part)]:
                    wider[done] = deepen(samples[done], dtype)
                samples = wider
            samples[part] = deepen(chunk.samples, dtype)
    good = np.flatnonzero([file not in faults for file in files])
    return Decoded(selected(samples, good) if faults else samples, faults, originals)
