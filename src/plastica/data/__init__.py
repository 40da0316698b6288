"""Files to samples and labels: one reader for each format. Nothing here imports torch."""

from pathlib import Path

from plastica.data.cifar import batch_files, read_cifar
from plastica.data.dataset import Dataset
from plastica.data.folders import read_pictures
from plastica.data.idx import is_idx, read_idx
from plastica.data.pictures import Target
from plastica.data.svhn import mat_files, read_svhn
from plastica.errors import InputError

__all__ = ["Dataset", "Target", "read"]


def read(path: Path, target: Target) -> Dataset:
    """A folder of pictures, one picture, or an IDX file. Pictures are brought to the `target` shape."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder; check the path")
    if batch_files(path):
        return read_cifar(path)
    if mat_files(path):
        return read_svhn(path)
    return read_idx(path) if path.is_file() and is_idx(path) else read_pictures(path, target)
