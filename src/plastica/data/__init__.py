"""Files to samples and labels: one reader for each format. Nothing here imports torch."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from plastica.data import arrays, cifar, folders, idx, series, shards, stacks, stl, svhn
from plastica.data.dataset import Dataset, joined
from plastica.data.storage import mapped, spans
from plastica.data.target import Target
from plastica.errors import InputError

__all__ = ["Dataset", "Target", "read", "read_many"]


def read(path: Path, target: Target, skip_bad: bool = False) -> Dataset:
    """A folder or a file. Pictures and volumes from files of their own are brought to the `target` shape."""
    data = _read(path, target) or folders.read_files([str(path)], [path.name], target, str(path))
    return _accepted(data, target, skip_bad)


def read_many(paths: list[Path], target: Target, skip_bad: bool = False) -> Dataset:
    """Samples are named by the paths as given, and come in their sorted order."""
    if len(paths) == 1:
        return read(paths[0], target, skip_bad)
    found = {str(path): _read(path, target) for path in paths}
    parts, owners = [], []
    for path, data in found.items():
        if data:
            names = [f"{path}/{data.name(row)}" for row in range(len(data))]
            parts.append(_accepted(replace(data, names=names, labels=None, splits=None), target, skip_bad=True))
            owners += [path] * len(data)
    if files := [path for path, data in found.items() if not data]:
        parts.append(folders.read_files(files, files, target, files[0]))
        owners += parts[-1].names or []
    return _accepted(joined(parts), target, skip_bad).subset(np.argsort(owners, kind="stable"))


def _read(path: Path, target: Target) -> Dataset | None:
    """None is for a file that holds one sample."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder; check the path")
    for suits, reader in (stl.is_stl, stl.read_stl), (cifar.is_cifar, cifar.read_cifar), (svhn.is_svhn, svhn.read_svhn):
        if suits(path):
            return reader(path)
    rows = path.suffix.lower() in series.SUFFIXES and (target.layout != "NLC" or path.suffix.lower() == ".ts")
    if series.archive_files(path) if path.is_dir() else rows:
        return series.read_series(path, target)
    if path.is_dir():
        return folders.read_folder(path, target)
    if path.name.lower().endswith(shards.SUFFIXES):
        return folders.read_shards(path.parent, [path.name], target, str(path))
    if (suffix := path.suffix.lower()) in (".npy", ".npz"):
        return (arrays.read_npy if suffix == ".npy" else arrays.read_npz)(path, target)
    if suffix in (".pkl", ".pickle", ".pt", ".pth", ".joblib"):
        raise InputError(f"{path}: it is a pickle, which could run code and is never opened; save it with numpy.save")
    return idx.read_idx(path) if not path.name.lower().endswith(stacks.NIFTI) and idx.is_idx(path) else None


def _accepted(data: Dataset, target: Target, skip_bad: bool) -> Dataset:
    """Grey and colour are converted where that is exact."""
    if data.skipped and not skip_bad:
        raise folders.unreadable(data.skipped)
    samples, change = data.samples, (data.shape[0], target.channels) if len(data.shape) > 2 else None
    if change == (1, 3):
        return replace(data, samples=mapped(samples, lambda rows: rows.repeat(3, 1)))
    if change == (3, 1) and all(((rows := samples[span]) == rows[:, :1]).all() for span in spans(samples)):
        return replace(data, samples=mapped(samples, lambda rows: rows[:, :1]))
    return data
