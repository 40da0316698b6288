"""What Pillow would read only in part: 16-bit colour, more than three channels, TIFF stacks and NIfTI volumes."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from plastica.data.members import binary

MOST_VALUES = 2**28
NIFTI = ".nii", ".nii.gz"


class Stack(NamedTuple):
    size: tuple[int, ...]
    load: Callable[[], np.ndarray]
    """(channels, *size)"""
    spacing: tuple[float, ...] = (1.0,)


def opened(path: str) -> Stack | None:
    """From the header alone. None is for a picture that Pillow reads in full."""
    name = path.lower()
    if name.endswith(NIFTI):
        return _nifti(path)
    if name.endswith((".tif", ".tiff")):
        return _tiff(path)
    return _png(path) if name.endswith(".png") else None


def _limit(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MOST_VALUES:
        raise ValueError(f"its header claims {shape}, past the limit of {MOST_VALUES:,} values")


def _on_white(values: np.ndarray, premultiplied: bool = False) -> np.ndarray:
    """The last channel is alpha."""
    white = np.iinfo(values.dtype).max if values.dtype.kind in "ui" else 1
    alpha = values[-1] / np.float32(white)
    return _like(values[:-1] * (1 if premultiplied else alpha) + white * (1 - alpha), values.dtype)


def _like(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return values.round().astype(dtype) if dtype in (np.uint8, np.uint16) else values.astype(np.float32)


def _png(path: str) -> Stack | None:
    with binary(path) as file:
        header = file.read(26)
    # The header gives the width, the height, the bit depth and the colour type, in which 0 is plain grey.
    if header[12:16] != b"IHDR" or header[24:] not in (b"\x10\x02", b"\x10\x04", b"\x10\x06"):
        return None
    _limit((*(size := (int.from_bytes(header[20:24]), int.from_bytes(header[16:20]))), 3))

    def load() -> np.ndarray:
        import imagecodecs

        with binary(path) as file:
            values = np.moveaxis(imagecodecs.png_decode(file.read()), -1, 0)
        return values if len(values) == 3 else _on_white(values)

    return Stack(size, load)


def _tiff(path: str) -> Stack | None:
    """Axes of channels and samples become channels, and one further axis becomes depth."""
    import tifffile

    with binary(path) as raw:
        if raw.read(2) not in (b"II", b"MM"):
            return None
    with binary(path) as raw, tifffile.TiffFile(raw) as file:
        series, page = file.series[0], file.series[0].keyframe
        shape, axes = series.shape, series.axes
        # Pages that were appended one by one can each be a series of their own.
        pages = len(file.series) if len(file.series) > 1 and all(each.shape == shape for each in file.series) else 0
        alpha = [extra for extra in page.extrasamples if extra in (1, 2)] if len(page.extrasamples) == 1 else []
        shown = page.samplesperpixel == 1 or (
            page.bitspersample <= 8 and page.photometric != 1 and len(page.extrasamples) == len(alpha)
        )
        if (
            not pages
            and shown
            and axes.replace("S", "") == "YX"
            and page.bitspersample <= 16
            and page.sampleformat == 1
        ):
            return None
    shape, axes = ((pages, *shape), "I" + axes) if pages else (shape, axes)
    _limit(shape)
    grid = [place for place, axis in enumerate(axes) if axis not in "CS" and (shape[place] > 1 or axis in "YX")]
    if len(grid) > 3:
        raise ValueError(f"its axes are {axes}, which is more than a volume")

    def load() -> np.ndarray:
        with binary(path) as raw, tifffile.TiffFile(raw) as file:
            values = np.stack([each.asarray() for each in file.series]) if pages else file.series[0].asarray()
        values = np.moveaxis(values, grid, range(-len(grid), 0)).reshape(-1, *(shape[place] for place in grid))
        return _on_white(values, alpha == [1]) if alpha and "C" not in axes else values

    return Stack(tuple(shape[place] for place in grid), load)


def _nifti(path: str) -> Stack:
    """Turned to the nearest right-anterior-superior orientation, with slices first. A fourth axis is the channels."""
    import nibabel

    image = nibabel.load(path)
    if not isinstance(image, nibabel.Nifti1Image) or len(shape := image.shape) < 3:
        raise ValueError("it is no volume")
    _limit(shape)
    orientation = nibabel.io_orientation(image.affine)

    def load() -> np.ndarray:
        values = nibabel.apply_orientation(np.asarray(image.dataobj), orientation)
        return values.reshape(*values.shape[:3], -1).T

    axes, zooms = orientation[:, 0].argsort()[::-1], image.header.get_zooms()
    return Stack(tuple(shape[axis] for axis in axes), load, tuple(float(zooms[axis]) or 1 for axis in axes))


def resized(values: np.ndarray, size: tuple[int, ...], stretch: bool) -> np.ndarray:
    """Without `stretch`, a picture is scaled to cover `size` and keeps its centre. A volume is always kept whole."""
    if values.dtype.kind not in "buif":
        raise ValueError(f"its values are {values.dtype}")
    dtype, steps = values.dtype.newbyteorder("="), np.divide(values.shape[1:], size)
    for side, step in zip(size, steps if stretch or len(size) == 3 else [steps.min()] * 2, strict=True):
        cells = values.shape[1]
        if (side, step) == (cells, 1):
            values = np.moveaxis(values, 1, -1)
            continue
        distances = np.arange(cells) + 0.5 - cells / 2 - (np.arange(side)[:, None] + 0.5 - side / 2) * step
        weights = np.maximum(1 - abs(distances) / max(step, 1), 0).astype(np.float32)
        values = np.tensordot(values, weights / weights.sum(1, keepdims=True), (1, 1))
    return values.astype(dtype) if values.dtype.kind == "u" and dtype.itemsize <= 2 else _like(values, dtype)
