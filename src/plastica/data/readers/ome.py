"""The positions of OME-TIFF files, each of which is a sample."""

from contextlib import suppress

from plastica.data.readers.tiff import opened
from plastica.data.sample import Part
from plastica.data.target import Target


def find_positions(files: dict[str, str], target: Target) -> dict[str, str]:
    """Return the samples by name. Several in one file are NAME#1, NAME#2 and so on.

    Each file of a set describes the whole set, so a position counts only for the file in which it starts.
    """
    found = {}
    for name, file in files.items():
        own = [0]
        # A damaged file is named when it is decoded.
        with suppress(Exception), opened(file) as tiff:
            if tiff.is_ome:
                own = [place for place, series in enumerate(tiff.series) if series[0].parent is tiff]
        for number, position in enumerate(own, 1):
            mark = f"#{number}" * (len(own) > 1)
            found[name + mark] = file if own == [0] else Part.of(file + mark, file, content=position)
    return found
