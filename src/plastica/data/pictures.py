"""One picture file to one array: upright, on a white background, at its own bit depth."""

import warnings
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image, ImageOps

from plastica.errors import InputError

DEEP = {"I;16": np.uint16, "I;16L": np.uint16, "I;16B": np.uint16, "I": np.float32, "F": np.float32}
GREY = {"1", "L", "LA", "La", *DEEP}
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError, Image.DecompressionBombWarning)


@dataclass(frozen=True)
class Target:
    """The shape that pictures are brought to. What is not given follows the data."""

    size: tuple[int, ...] | None = None
    """(height, width)"""
    longest_side: int = 512
    channels: int | None = None


def _unreadable(path: str, error: Exception) -> InputError:
    return InputError(f"{path}: it cannot be read as a picture ({error}); replace or remove it")


def _open(path: str) -> Image.Image:
    """Pillow only warns of a picture past its limit of 89 megapixels; here that is a refusal."""
    with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
        return Image.open(path)


def upright_size(path: str) -> tuple[int, int]:
    """(height, width), from the header."""
    try:
        with _open(path) as picture:
            return picture.size if picture.getexif().get(ExifTags.Base.Orientation, 1) > 4 else picture.size[::-1]
    except UNREADABLE as error:
        raise _unreadable(path, error) from error


def decode(path: str, size: tuple[int, ...]) -> np.ndarray:
    """(channels, height, width). A picture of another size is scaled to cover `size`, and its centre is kept."""
    height, width = size
    try:
        with _open(path) as opened:
            if opened.format == "TIFF" and getattr(opened, "n_frames", 1) > 1:
                raise ValueError("it is a stack of pages, and only single pictures are read")
            opened.draft(None, (2 * max(size),) * 2)
            ImageOps.exif_transpose(opened, in_place=True)
            picture = _plain(opened)
            if picture.size != (width, height):
                picture = ImageOps.fit(picture, (width, height), Image.Resampling.BILINEAR)
            values = np.asarray(picture)
            if DEEP.get(opened.mode) is np.uint16:
                values = values.round().astype(np.uint16)
    except UNREADABLE as error:
        raise _unreadable(path, error) from error
    return values[None] if values.ndim == 2 else values.transpose(2, 0, 1)


def _plain(picture: Image.Image) -> Image.Image:
    """In mode L, RGB or F."""
    if picture.mode in DEEP:
        return Image.fromarray(np.asarray(picture, np.float32))
    mode = "L" if picture.mode in GREY else "RGB"
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == mode else picture.convert(mode)


def deepen(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The same brightness in a wider type: integers span their type's range, and floats 0 to 1."""
    if values.dtype == dtype:
        return values
    top = np.iinfo(dtype).max if dtype.kind == "u" else 1
    return (values * (top / np.iinfo(values.dtype).max)).astype(dtype)
