"""NIfTI scans, through nibabel, and the orientation that all scans are turned to."""

from collections.abc import Callable
from typing import Any

import numpy as np

from plastica.data.pixels import without_gaps
from plastica.data.sample import Sample, check_size
from plastica.data.target import Target


def open_nifti(file: str, target: Target) -> Sample:
    """Open a scan. A fourth axis is the channels."""
    import nibabel

    image: Any = nibabel.load(file)
    if not isinstance(image, nibabel.Nifti1Image) or len(image.shape) < 2:
        raise ValueError("it is no picture or volume")
    oriented = image.header["qform_code"] or image.header["sform_code"]
    axes = image.affine[:3, :3] if oriented else np.diag([own or 1 for own in image.header["pixdim"][1:4]])
    sample = scan(image.shape, axes, lambda: np.asarray(image.dataobj), target)
    sample.notes += [] if oriented else ["it states no orientation, and is read as it is stored"]
    return sample


def scan(shape: tuple[int, ...], axes: np.ndarray, read: Callable[[], np.ndarray], target: Target) -> Sample:
    """Return a scan turned to the nearest right-anterior-superior orientation, with slices first.

    `read` gives `shape`, with any channels last. Each column of `axes` is one voxel's step, to the right, the front
    and the top. NaN is background, and a single slice is a picture.
    """
    import nibabel

    check_size(shape)
    shape = (*shape, 1)[:3]
    orientation = nibabel.io_orientation(nibabel.affines.from_matvec(axes))
    order = orientation[:, 0].argsort()[::-1].tolist()
    if 1 in shape and len(target.size or ()) != 3:
        order.remove(next(axis for axis in order if shape[axis] == 1))
    size = tuple(int(shape[axis]) for axis in order)

    def load() -> np.ndarray:
        values = nibabel.apply_orientation(read().reshape(*shape, -1), orientation).T.reshape(-1, *size)
        return without_gaps(values, np.isnan(values)) if values.dtype.kind == "f" else values

    return Sample(size, load, spacing=np.linalg.norm(axes, axis=0)[order].tolist(), measured=True)
