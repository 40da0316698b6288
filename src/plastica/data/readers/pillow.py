"""The pictures that Pillow opens: upright, on a white background, at their own bit depth."""

import io
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from plastica.data.pixels import on_white, upright
from plastica.data.sample import Sample, source
from plastica.data.target import Target

DEEP = {"I;16": np.uint16, "I;16L": np.uint16, "I;16B": np.uint16, "I": np.float32, "F": np.float32}
MAX_BYTES = 2**30


def suffixes() -> tuple[str, ...]:
    """Return what Pillow opens, less the formats that it can only identify, or that it hands to another program."""
    extensions = Image.registered_extensions()
    formats = (set(Image.OPEN) | {"MPO"}) - {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
    return tuple(suffix for suffix, kind in extensions.items() if kind in formats)


def open_picture(file: str, target: Target) -> Sample:
    """Open a picture, which is resized as it is decoded."""
    if isinstance(stream := source(file), str):
        with open(stream, "rb") as opened:  # noqa: PTH123 (making a Path adds a tenth to the time for a small picture)
            if opened.seek(0, io.SEEK_END) > MAX_BYTES:
                raise ValueError("it is past the limit of 1 GiB")
            opened.seek(0)
            stream = io.BytesIO(opened.read())
    try:
        picture = Image.open(stream)
    except UnidentifiedImageError:
        raise ValueError("it is empty, or no kind of picture that Pillow knows") from None
    # The base class's method: PNG's own would decode the picture, in case its EXIF comes last. TIFF's size is upright.
    orientation = 1 if picture.format == "TIFF" else Image.Image.getexif(picture).get(ExifTags.Base.Orientation)
    turned = orientation in (5, 6, 7, 8)

    def load() -> np.ndarray:
        if (values := _deep_colour(picture, stream)) is None:
            return _decoded(picture, target, turned)
        values = np.moveaxis(values, -1, 0)
        return upright(values if len(values) == 3 else on_white(values), orientation or 1)

    return Sample(picture.size if turned else picture.size[::-1], load)


def _decoded(picture: Image.Image, target: Target, turned: bool) -> np.ndarray:
    height, width = target.size or ()
    draft = (width * 3 // 2, height * 3 // 2) if target.stretch else (2 * max(height, width),) * 2
    picture.draft(None, (draft[1], draft[0]) if turned else (draft[0], draft[1]))
    dtype = np.uint16 if (picture.format, picture.mode) == ("PPM", "I") else DEEP.get(picture.mode)
    ImageOps.exif_transpose(picture, in_place=True)
    if dtype:
        return np.asarray(picture).astype(dtype, copy=False)[None]
    mode = "L" if picture.mode in ("1", "L", "LA", "La") else "RGB"
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    picture = picture if picture.mode == mode else picture.convert(mode)
    if picture.size != (width, height):
        resize: Any = Image.Image.resize if target.stretch else ImageOps.fit
        picture = resize(picture, (width, height), Image.Resampling.BILINEAR)
    return np.asarray(picture)[None] if mode == "L" else np.asarray(picture).transpose(2, 0, 1)


def _deep_colour(picture: Any, stream: io.BytesIO) -> np.ndarray | None:
    """Return (height, width, channels) in 16 bits for the colour pictures that Pillow would cut to 8."""
    if picture.format not in ("PNG", "PPM", "JPEG2000") or picture.mode not in ("RGB", "RGBA", "LA"):
        return None
    content, tile = stream.getvalue(), picture.tile[0]
    if picture.format == "PPM" and tile.codec_name == "ppm" and (white := tile.args[1]) > 255:
        values = np.frombuffer(content, ">u2", 3 * picture.width * picture.height, tile.offset)
        return (values * np.float32(65535 / white)).round().astype(np.uint16).reshape(picture.height, -1, 3)
    # PNG's header gives the bit depth; JPEG 2000's gives it less one, 42 bytes into the code stream.
    bits = content[24] if picture.format == "PNG" else content[content.find(b"\xff\x4f\xff\x51") + 42] + 1
    if picture.format == "PPM" or not 8 < bits <= 16:
        return None
    import imagecodecs

    values = (imagecodecs.png_decode if picture.format == "PNG" else imagecodecs.jpeg2k_decode)(content)
    values <<= 16 - bits
    return values
