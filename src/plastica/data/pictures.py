"""The pictures that Pillow reads in full: upright, on a white background, at their own bit depth."""

import numpy as np
from PIL import ExifTags, Image, ImageOps

from plastica.data.members import binary

DEEP = {"I;16": np.uint16, "I;16L": np.uint16, "I;16B": np.uint16, "I": np.float32, "F": np.float32}
GREY = {"1", "L", "LA", "La", *DEEP}


def suffixes() -> tuple[str, ...]:
    """Of what Pillow opens, less the formats that it can only identify, or that it hands to another program."""
    extensions = Image.registered_extensions()
    formats = (set(Image.OPEN) | {"MPO"}) - {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
    return tuple(suffix for suffix, kind in extensions.items() if kind in formats)


def upright_size(path: str) -> tuple[int, ...]:
    """(height, width), from the header."""
    with binary(path) as file, Image.open(file) as picture:
        return _upright_size(picture)


def _upright_size(picture: Image.Image) -> tuple[int, ...]:
    # The base class's method: PNG's own would decode the picture, in case its EXIF comes last. TIFF's size is upright.
    turned = picture.format != "TIFF" and Image.Image.getexif(picture).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return picture.size if turned else picture.size[::-1]


def decode(path: str, size: tuple[int, ...], stretch: bool) -> tuple[np.ndarray, tuple[int, ...]]:
    """(channels, height, width), and the size that it had. Without `stretch`, it is cropped to the centre."""
    height, width = size
    # Given a name, Pillow would map an uncompressed TIFF into memory, and garble one that is turned.
    with binary(path) as file, Image.open(file) as opened:
        original = _upright_size(opened)
        stored = size if original == opened.size else size[::-1]
        opened.draft(None, (stored[0] * 3 // 2, stored[1] * 3 // 2) if stretch else (2 * max(size),) * 2)
        ImageOps.exif_transpose(opened, in_place=True)
        picture = _plain(opened)
        if picture.size != (width, height):
            resize = Image.Image.resize if stretch else ImageOps.fit
            picture = resize(picture, (width, height), Image.Resampling.BILINEAR)
        values = np.asarray(picture)
        if DEEP.get(opened.mode) is np.uint16:
            values = values.round().astype(np.uint16)
    return values[None] if values.ndim == 2 else values.transpose(2, 0, 1), original


def _plain(picture: Image.Image) -> Image.Image:
    """In mode L, RGB or F."""
    if picture.mode in DEEP:
        return Image.fromarray(np.asarray(picture, np.float32))
    mode = "L" if picture.mode in GREY else "RGB"
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == mode else picture.convert(mode)
