"""Samples and filters as small pictures: signals as curves, and volumes as slices."""

import base64
import io
import math

import numpy as np
from PIL import Image, ImageDraw

CURVE_SIZE = 192, 96
COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999933", "#882255", "#999999"


def thumbnail(sample: np.ndarray, signed: bool = False) -> Image.Image:
    """Return a sample as a picture. 8-bit ones are shown as they are, and others stretched to their own range.

    `signed` values have zero as grey. A volume shows its three middle slices, and many channels are averaged in thirds.
    """
    values = sample.astype(np.float32)
    low, high = (0.0, 255.0) if sample.dtype == np.uint8 and sample.ndim > 2 else (np.nanmin(values), np.nanmax(values))
    low, high = (-max(-low, high), max(-low, high)) if signed else (low, high)
    values = (values - low) / (high - low) if high > low else np.full_like(values, 0.5)
    if values.ndim == 2:
        return _curves(values)
    if values.ndim == 4:
        planes = [values.take(values.shape[axis] // 2, axis) for axis in (1, 2, 3)]
        tallest = max(plane.shape[1] for plane in planes)
        values = np.concatenate(
            [np.pad(p, [(0, 0), (0, tallest - p.shape[1]), (0, 1)], constant_values=1) for p in planes], 2
        )
    thirds = np.array_split(values, 3) if len(values) >= 3 else [values] * 3
    return Image.fromarray((255 * np.dstack([third.mean(0) for third in thirds])).round().astype(np.uint8))


def with_evidence(sample: np.ndarray, evidence: np.ndarray) -> Image.Image:
    """Return a sample in grey, with its evidence over it in orange. A volume is cut where that is strongest."""
    if sample.ndim == 4:
        depth = evidence.max((1, 2)).argmax()
        sample, evidence = sample[:, depth], evidence[depth]
    picture, low = thumbnail(sample).convert("L").convert("RGB"), np.median(evidence)
    strength = np.atleast_2d((evidence - low) / max(evidence.max() - low, 1e-30)).clip(0, 1)
    mask = Image.fromarray((190 * strength).astype(np.uint8)).resize(picture.size)
    picture = Image.composite(Image.new("RGB", picture.size, "#ff5500"), picture, mask)
    zoom = max(1, 192 // max(picture.size))
    return picture.resize((zoom * picture.width, zoom * picture.height), Image.Resampling.NEAREST)


def _curves(values: np.ndarray) -> Image.Image:
    (width, height), picture = CURVE_SIZE, Image.new("RGB", CURVE_SIZE, "#f4f5f7")
    along = np.linspace(2, width - 3, values.shape[1])
    for channel, colour in zip(values, COLOURS, strict=False):
        points = np.stack([along, 2 + (height - 5) * (1 - channel)], 1)[np.isfinite(channel)]
        ImageDraw.Draw(picture).line(points.ravel().tolist(), colour, 1 + (len(channel) < width / 4))
    return picture


def mosaic(tiles: list[Image.Image], columns: int | None = None) -> Image.Image:
    (width, height), columns = tiles[0].size, columns or math.ceil(math.sqrt(len(tiles)))
    gap = 1 + width // 48
    sheet = Image.new("RGB", (columns * (width + gap), math.ceil(len(tiles) / columns) * (height + gap)), "#c9ced6")
    for place, tile in enumerate(tiles):
        sheet.paste(tile, (place % columns * (width + gap), place // columns * (height + gap)))
    return sheet


def data_url(picture: Image.Image, side: int = 1024) -> str:
    """Return the picture as a data URL."""
    picture.thumbnail((side, side))
    picture.save(file := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
