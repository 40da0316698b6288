"""SVHN's cropped digits: a MATLAB file with X as (height, width, 3, pictures), and y, in which 10 stands for 0."""

import zlib
from pathlib import Path

import numpy as np

from plastica.data.dataset import Dataset
from plastica.data.storage import allocate
from plastica.errors import InputError

MOST_VALUES = 2**32


def mat_files(path: Path) -> list[Path]:
    """A .mat file, or the training files in a folder. test_32x32.mat is never among those."""
    if path.is_dir():
        return [file for name in ("train", "extra") if (file := path / f"{name}_32x32.mat").is_file()]
    return [path] if path.suffix.lower() == ".mat" else []


def read_svhn(path: Path) -> Dataset:
    parts = [_load(file) for file in mat_files(path)]
    pictures = allocate((sum(len(labels) for _, labels in parts), *parts[0][0].shape[1:]), np.uint8)
    np.concatenate([part for part, _ in parts], out=pictures)
    return Dataset(pictures, np.concatenate([labels for _, labels in parts]), source=str(path))


def _load(file: Path) -> tuple[np.ndarray, np.ndarray]:
    import scipy.io

    try:
        found = {name: (shape, kind) for name, shape, kind in scipy.io.whosmat(file)}
        (shape, kind), (labelled, _) = found["X"], found["y"]
        if (
            shape[:3] != (32, 32, 3)
            or kind != "uint8"
            or labelled != (*shape[3:], 1, 1)[:2]
            or np.prod(shape) > MOST_VALUES
        ):
            raise ValueError(f"X is {kind} of shape {shape}, and y has the shape {labelled}")
        content = scipy.io.loadmat(file, variable_names=["X", "y"])
    except (
        KeyError,
        ValueError,
        TypeError,
        IndexError,
        OSError,
        NotImplementedError,
        zlib.error,
        scipy.io.matlab.MatReadError,
    ) as error:
        raise InputError(
            f"{file}: it is not a whole file of SVHN's cropped digits ({error}); give train_32x32.mat"
        ) from error
    return content["X"].reshape(32, 32, 3, -1).transpose(3, 2, 0, 1), content["y"].ravel().astype(np.int64) % 10
