"""Arrays that may be larger than memory."""

import math
import tempfile

import numpy as np
import numpy.typing as npt

MOST_BYTES_IN_MEMORY = 2**29
SPAN_VALUES = 2**22


def allocate(shape: tuple[int, ...], dtype: npt.DTypeLike) -> np.ndarray:
    """An array to fill. A large one lives in a nameless temporary file, which goes when the array does."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= MOST_BYTES_IN_MEMORY:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)


def slices(count: int, size: int) -> list[slice]:
    """`range(count)` in runs of `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def spans(array: np.ndarray) -> list[slice]:
    """Runs of rows, each a few megabytes."""
    return slices(len(array), max(1, SPAN_VALUES // math.prod(array.shape[1:])))
