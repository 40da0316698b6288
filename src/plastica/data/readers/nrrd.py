"""NRRD scans, with the header attached or beside the values, through pynrrd."""

import numpy as np

from plastica.data.readers.nifti import scan
from plastica.data.sample import Sample
from plastica.data.target import Target

SIGNS = {"las": (-1, 1, 1), "lps": (-1, -1, 1)}
"""From the file's space to right, anterior and superior."""
GRID_KINDS = {"domain", "space", "???", "none"}


def open_nrrd(file: str, target: Target) -> Sample:
    """Open a scan. An axis that is not in space is the channels."""
    import nrrd

    header = nrrd.read_header(file)
    shape = header["sizes"].tolist()
    grid = [axis for axis, kind in enumerate(header.get("kinds", ["space"] * len(shape))) if kind in GRID_KINDS]
    if (steps := header.get("space directions")) is not None:
        grid = np.flatnonzero(~np.isnan(steps).any(1)).tolist()
    if len(grid) not in (2, 3):
        raise ValueError(f"it has {len(grid)} axes in space, where a picture has 2 and a volume 3")
    axes = np.eye(3)
    if steps is None:
        axes[range(len(grid)), range(len(grid))] = np.nan_to_num(header.get("spacings", np.ones(len(shape))), nan=1)[
            grid
        ]
    else:
        axes[: steps.shape[1], : len(grid)] = steps[grid].T[:3]
    if len(grid) == 2:
        axes[:, 2] = np.cross(axes[:, 0], axes[:, 1])
    space = header.get("space", "").lower()
    initials = "".join(word[:1] for word in space.split("-")) if "-" in space else space
    axes *= np.array(SIGNS.get(initials[:3], (1, 1, 1)))[:, None]
    size = (*(shape[axis] for axis in grid), 1)[:3]
    channels = [side for axis, side in enumerate(shape) if axis not in grid]
    return scan((*size, *channels), axes, lambda: np.moveaxis(nrrd.read(file)[0], grid, range(len(grid))), target)
