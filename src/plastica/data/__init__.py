"""Files to samples and labels: one reader for each format. Nothing here imports torch."""

from pathlib import Path

from plastica.data.dataset import Dataset
from plastica.data.folders import read_pictures
from plastica.data.idx import is_idx, read_idx
from plastica.data.pictures import Target
from plastica.errors import InputError

__all__ = ["Dataset", "Target", "read"]


def read(path: Path, target: Target) -> Dataset:
    """A folder of pictures, one picture, or an IDX file. Pictures are brought to the `target` shape."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder; check the path")
    return read_idx(path) if path.is_file() and is_idx(path) else read_pictures(path, target)
