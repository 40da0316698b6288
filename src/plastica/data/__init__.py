"""Files to samples, labels and groups. `readers` has one reader for each format. Nothing here imports torch."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from plastica.data import folders
from plastica.data.dataset import Dataset, concatenate
from plastica.data.readers import reader_for
from plastica.data.storage import map_rows, spans
from plastica.data.target import Target
from plastica.errors import InputError

__all__ = ["Dataset", "Target", "read", "read_many"]


def read(path: Path, target: Target, skip_bad: bool = False) -> Dataset:
    """Read a folder or a file. Samples from files of their own are brought to the `target`."""
    data = _read(path, target) or folders.read_files({path.name: str(path)}, target, str(path), {})
    return _accepted(data, target, skip_bad)


def read_many(paths: list[Path], target: Target, skip_bad: bool = False) -> Dataset:
    """Read several folders or files. Samples are named by the paths as given, and come in their sorted order."""
    if len(paths) == 1:
        return read(paths[0], target, skip_bad)
    found = {str(path): _read(path, target) for path in paths}
    parts, owners = [], []
    for path, data in found.items():
        if data:
            names = [f"{path}/{data.name(row)}" for row in range(len(data))]
            parts.append(_accepted(replace(data, names=names, labels=None, splits=None), target, skip_bad=True))
            owners += [path] * len(data)
    if files := {path: path for path, data in found.items() if not data}:
        parts.append(folders.read_files(files, target, next(iter(files)), {}))
        owners += parts[-1].names or []
    return _accepted(concatenate(parts), target, skip_bad).subset(np.argsort(owners, kind="stable"))


def _read(path: Path, target: Target) -> Dataset | None:
    """Return the samples of a folder or of a file that holds many, or None for a file that is one sample."""
    if path.is_dir():
        return folders.read_folder(path, target)
    if not path.is_file():
        raise InputError(f"{path}: there is no such file or folder; check the path")
    if (reader := reader_for(str(path))) and reader.kind == "archives":
        return folders.read_archives({"": str(path)}, target, str(path))
    return reader.read(path, target) if reader and reader.read else None


def _accepted(data: Dataset, target: Target, skip_bad: bool) -> Dataset:
    """Stop at unreadable files, and convert between grey and colour where that is exact."""
    if data.skipped and not skip_bad:
        raise folders.unreadable(data.skipped)
    samples, change = data.samples, (data.shape[0], target.channels) if len(data.shape) > 2 else None
    if change == (1, 3):
        return replace(data, samples=map_rows(samples, lambda rows: rows.repeat(3, 1)))
    if change == (3, 1) and all(((rows := samples[span]) == rows[:, :1]).all() for span in spans(samples)):
        return replace(data, samples=map_rows(samples, lambda rows: rows[:, :1]))
    return data
