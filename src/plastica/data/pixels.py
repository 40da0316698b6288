"""Operations on one picture or volume, as (channels, *size)."""

from functools import lru_cache
from typing import Any

import numpy as np

from plastica.data.storage import slices

FLIPS = {2: (-1,), 3: (-1, -2), 4: (-2,), 6: (-1,), 7: (-1, -2), 8: (-2,)}


def upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """Return the picture turned as an EXIF or TIFF orientation of 1 to 8 asks."""
    return np.flip(values.swapaxes(-1, -2) if orientation > 4 else values, FLIPS.get(orientation, ()))


def on_white(values: np.ndarray, premultiplied: bool = False) -> np.ndarray:
    """Lay the other channels over white by the last one, in place, and return them."""
    white = np.iinfo(values.dtype).max if values.dtype.kind in "ui" else 1
    for rows in slices(values.shape[1], 64):
        alpha = values[-1, rows] / np.float32(white)
        shown = values[:-1, rows] * (1 if premultiplied else alpha) + white * (1 - alpha)
        values[:-1, rows] = shown if white == 1 else shown.round().clip(max=white)
    return values[:-1]


def without_gaps(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Return `values` with 0, the background, where they are `missing`."""
    if missing.all():
        raise ValueError("it holds no values")
    return np.where(missing, 0, values) if missing.any() else values


def resized(values: np.ndarray, size: tuple[int, ...], stretch: bool) -> np.ndarray:
    """Return `values` at `size`, antialiased, in float32 unless they are 8- or 16-bit.

    Without `stretch`, a picture is scaled to cover `size` and keeps its centre. A volume is always kept whole.
    """
    if values.dtype.kind not in "buif":
        raise ValueError(f"its values are {values.dtype}")
    whole = values.dtype.kind == "u" and values.itemsize <= 2
    dtype = values.dtype.newbyteorder("=") if whole else np.dtype(np.float32)
    if values.shape[1:] == size:
        return values.astype(dtype, copy=False)
    steps, planes = np.divide(values.shape[1:], size), list(values)
    for side, step in zip(size, steps if stretch or len(size) == 3 else [steps.min()] * 2, strict=True):
        cells, *rest = planes[0].shape
        matrix = _triangle_filter(cells, side, step)
        planes = [
            (matrix @ np.asarray(each, np.float32, "C").reshape(cells, -1)).T.reshape(*rest, side) for each in planes
        ]
    return (np.round(planes) if whole else np.array(planes)).astype(dtype)


@lru_cache(maxsize=32)
def _triangle_filter(cells: int, side: int, step: float) -> Any:
    """Return the sparse (side, cells) matrix that takes averages `step` cells apart, about the centre."""
    from scipy.sparse import csr_array

    distances = np.arange(cells) + 0.5 - cells / 2 - (np.arange(side)[:, None] + 0.5 - side / 2) * step
    weights = np.maximum(1 - abs(distances) / max(step, 1), 0).astype(np.float32)
    return csr_array(weights / weights.sum(1, keepdims=True))
