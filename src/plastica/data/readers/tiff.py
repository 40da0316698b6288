"""TIFF, ImageJ and OME-TIFF files, through tifffile. Axes of channels become channels, and one further axis depth."""

from typing import Any

import numpy as np
from PIL.TiffImagePlugin import COMPRESSION_INFO

from plastica.data.layouts import sample_axes
from plastica.data.pixels import on_white, upright, without_gaps
from plastica.data.readers.pillow import open_picture
from plastica.data.sample import Sample, check_size, source
from plastica.data.target import Target

WHITE_IS_ZERO, BLACK_IS_ZERO, PALETTE = 0, 1, 3
ORIENTATION, GDAL_NODATA = 274, 42113


def opened(file: str) -> Any:
    """Return the `TiffFile`. Micro-Manager's files are read by their OME metadata, with a series for each position."""
    import tifffile

    return tifffile.TiffFile(source(file), is_mmstack=False)


def open_tiff(file: str, target: Target) -> Sample:
    """Open a picture or a stack as its tags describe it. Pillow decodes those that a viewer shows in 8 bits."""
    position = getattr(file, "content", None) or 0
    try:
        tiff = opened(file)
    except ValueError:
        return open_picture(file, target)
    with tiff:
        series = tiff.series[position]
        page, shape, axes = series.keyframe, series.shape, series.axes
        # Pages that were appended one by one can each be a series of their own.
        if appended := not tiff.is_ome and len(tiff.series) > 1 and all(each.shape == shape for each in tiff.series):
            shape, axes = (len(tiff.series), *shape), "I" + axes
        orientation, nodata = page.tags.valueof(ORIENTATION, 1), page.tags.valueof(GDAL_NODATA)
        flat = axes.replace("S", "") == "YX" and page.bitspersample <= 8 and page.sampleformat == 1
        palette = page.colormap if flat and page.photometric == PALETTE else None
    check_size(shape)
    notes = [f"its no-data value {nodata} is read as 0"] * bool(nodata)
    if "Q" in axes and "S" not in axes:
        axes = sample_axes(shape, target, notes, pages=True).translate(str.maketrans("DHW", "ZYX"))
    # tifffile marks the last of any four planes as alpha.
    planes = (series.kind == "shaped" and axes[-1] != "S") or "C" in (target.layout or "")
    kept = target.channels == page.samplesperpixel if target.channels else planes
    alpha = tuple(page.extrasamples) in ((1,), (2,)) and "C" not in axes and not kept
    shown = page.samplesperpixel == 1 or (page.photometric != BLACK_IS_ZERO and len(page.extrasamples) == alpha)
    notes += ["its last channel is marked as alpha, so it is shown on white; --layout NHWC keeps it"] * alpha
    if flat and shown and palette is None and page.compression in COMPRESSION_INFO and not (position or nodata):
        (sample := open_picture(file, target)).notes = notes
        return sample
    grid = [place for place, axis in enumerate(axes) if axis not in "CS" and (shape[place] > 1 or axis in "YX")]
    if len(grid) == 4 and target.layout == "NCDHW":
        grid = grid[1:]
    if len(grid) > 3:
        raise ValueError(
            f"its axes are {axes}, which is more than a volume; --layout NCDHW makes channels of the first"
        )

    def load() -> np.ndarray:
        with opened(file) as tiff:
            values = np.stack([each.asarray() for each in tiff.series]) if appended else tiff.series[position].asarray()
        values = np.moveaxis(values, grid, range(-len(grid), 0)).reshape(-1, *(shape[place] for place in grid))
        if nodata:
            values = without_gaps(values, np.isclose(values, float(nodata), rtol=1e-7, atol=0, equal_nan=True))
        if palette is not None:
            values = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)[:, values[0].astype(np.uint8)]
        elif page.photometric == WHITE_IS_ZERO and values.dtype.kind == "u":
            values = 2**page.bitspersample - 1 - values
        return upright(on_white(values, page.extrasamples[0] == 1) if alpha else values, orientation)

    size = [shape[place] for place in grid]
    return Sample((*size[:-2], *(size[:-3:-1] if orientation > 4 else size[-2:])), load, notes)
