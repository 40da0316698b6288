"""SVHN's cropped digits: a MATLAB file with X as (height, width, 3, pictures), and y, in which 10 stands for 0."""

import math
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from plastica.data.dataset import Dataset, from_splits, joined
from plastica.errors import InputError
from plastica.memory import require

FILES = {"train": ["train_32x32.mat", "extra_32x32.mat"], "test": ["test_32x32.mat"]}


def is_svhn(path: Path) -> bool:
    return (path / FILES["train"][0]).is_file() if path.is_dir() else path.suffix.lower() == ".mat"


def read_svhn(path: Path) -> Dataset:
    if not path.is_dir():
        return _read(path)
    found = {split: [_read(path / name) for name in names if (path / name).is_file()] for split, names in FILES.items()}
    return from_splits(
        {split: replace(joined(parts), names=None) for split, parts in found.items() if parts}, str(path)
    )


def _read(file: Path) -> Dataset:
    from scipy.io import loadmat, matlab, whosmat

    try:
        found = {name: (shape, kind) for name, shape, kind in whosmat(file)}
        (shape, kind), (labelled, _) = found["X"], found["y"]
        if shape[:3] != (32, 32, 3) or kind != "uint8" or labelled != (*shape[3:], 1, 1)[:2]:
            raise ValueError(f"X is {kind} of shape {shape}, and y has the shape {labelled}")
        require(2 * math.prod(shape), "reading it", "leave this file out")
        content = loadmat(file, variable_names=["X", "y"])
    except (
        KeyError,
        ValueError,
        TypeError,
        IndexError,
        OSError,
        NotImplementedError,
        zlib.error,
        matlab.MatReadError,
    ) as error:
        raise InputError(
            f"{file}: it cannot be read as SVHN's cropped digits ({error}); give train_32x32.mat"
        ) from error
    pictures = content["X"].reshape(32, 32, 3, -1).transpose(3, 2, 0, 1)
    return Dataset(pictures, content["y"].ravel().astype(np.int64) % 10, source=str(file))
