"""SVHN's cropped digits: a MATLAB file with X as (height, width, 3, pictures), and y, in which 10 stands for 0."""

import math
from pathlib import Path

import numpy as np

from plastica.data.dataset import Dataset
from plastica.data.target import Target
from plastica.errors import InputError
from plastica.memory import require

FILES = {"train": r"(train|extra)_32x32\.mat", "test": r"test_32x32\.mat"}


def read_svhn(path: Path, target: Target) -> Dataset:
    """Read one file into memory."""
    from scipy.io import loadmat, whosmat

    try:
        found = {name: (shape, kind) for name, shape, kind in whosmat(path)}
        (shape, kind), (labelled, _) = found["X"], found["y"]
        if shape[:3] != (32, 32, 3) or kind != "uint8" or labelled != (*shape[3:], 1, 1)[:2]:
            raise ValueError(f"X is {kind} of shape {shape}, and y has the shape {labelled}")
        require(2 * math.prod(shape), "reading it", "leave this file out")
        content = loadmat(path, variable_names=["X", "y"])
    # SciPy fails on a damaged file in many ways.
    except Exception as error:
        raise InputError(f"{path}: it is not SVHN's cropped digits ({error}); give train_32x32.mat") from error
    pictures = content["X"].reshape(32, 32, 3, -1).transpose(3, 2, 0, 1)
    return Dataset(pictures, content["y"].ravel().astype(np.int64) % 10, source=str(path))
