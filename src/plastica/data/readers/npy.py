"""NumPy's .npy and .npz files, streamed. Nothing in them is ever unpickled."""

import math
import re
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from plastica.data.dataset import SPLITS, Dataset, from_splits
from plastica.data.layouts import arrange, layout_for, sample_axes
from plastica.data.sample import MAX_VALUES, Sample, check_size
from plastica.data.storage import Samples, Stored, allocate, map_rows, spans
from plastica.data.target import Target
from plastica.errors import InputError
from plastica.memory import require
from plastica.progress import note

SAMPLE_WORDS = {"x", "image", "images", "data", "sample", "samples", "signal", "signals", "volume", "volumes"}
LABEL_WORDS = {"y", "label", "labels", "target", "targets", "class"}
MAX_UNPACKED_BYTES = 2**36
DAMAGED = ValueError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError


def read_npy(path: Path, target: Target) -> Dataset | None:
    """Read an array with a sample in each row, streamed. One that is shaped like a sample of the run is left alone."""
    array, axes = load(path), len(target.size or ())
    channels = (target.channels or 0) > 1 and target.channels in array.shape
    return None if array.ndim == axes + channels else _dataset(array, None, target, str(path), announce=True)


def open_npy(file: str, target: Target) -> Sample:
    """Open an array that is one sample."""
    check_size(shape := load(Path(file)).shape)
    axes = sample_axes(shape, target, notes := list[str]())

    def read() -> np.ndarray:
        return np.moveaxis(np.load(file), axes.index("C"), 0) if "C" in axes else np.load(file)[None]

    size = tuple(side for side, axis in zip(shape, axes, strict=True) if axis != "C")
    return Sample(size, read, notes, form="array", headings=[""] * (math.prod(shape) // math.prod(size)))


def load(path: Path) -> Samples:
    """Return the array in an .npy file, whose rows are read when they are asked for."""
    file = path.open("rb")
    try:
        shape, by_columns, dtype = _header(file, path.stat().st_size)
    except DAMAGED as error:
        file.close()
        raise _refusal(path, error) from error
    if by_columns:
        file.close()
        return np.load(path, mmap_mode="r")
    return Stored(file, shape, dtype, file.tell())


def read_npz(path: Path, target: Target) -> Dataset:
    """Read keys such as images and labels, x_train and y_train, or MedMNIST's train_images and train_labels."""
    try:
        with zipfile.ZipFile(path) as archive:
            found = _keys(members := archive.namelist())
            parts = {split: [key and _member(archive, key) for key in keys] for split, keys in found.items()}
    except DAMAGED as error:
        raise _refusal(path, error) from error
    if unused := [key.removesuffix(".npy") for key in members if not any(key in keys for keys in found.values())]:
        note(f"{path.name}: {', '.join(unused):.200} are left out; samples go under images or x, and labels under y")
    splits = {
        split: _dataset(samples, labels, target, str(path), announce=not place)  # type: ignore[arg-type]
        for place, (split, (samples, labels)) in enumerate(parts.items())
    }
    return splits[""] if "" in splits else from_splits(splits, str(path))


def _refusal(path: Path, error: Exception) -> InputError:
    return InputError(f"{path}: it cannot be read ({error}); save plain numbers with numpy.save or numpy.savez")


def _keys(members: list[str]) -> dict[str, tuple[str, str | None]]:
    """Return for each split, or for "", the members that hold its samples and its labels."""
    samples, labels = {}, {}
    for member in members:
        words = set(re.split(r"[\W_]+", member.lower().removesuffix(".npy")))
        split = next((SPLITS[word] for word in words if word in SPLITS), "")
        rest = words - SPLITS.keys()
        if rest and rest <= LABEL_WORDS:
            labels[split] = member
        elif rest <= SAMPLE_WORDS or len(members) == 1:
            samples[split] = member
    if not samples or ("" in samples and len(samples) > 1):
        held = ", ".join(member.removesuffix(".npy") for member in members[:12])
        raise ValueError(f"it holds {held}, but needs images and labels, or train_images, train_labels and so on")
    return {split: (member, labels.get(split)) for split, member in samples.items()}


def _header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, by_columns, dtype = read(file)
    if dtype.kind not in "biufU":
        raise ValueError(f"it holds {'Python objects, which are never unpickled' if dtype.hasobject else dtype}")
    if not shape or min(shape) < 1 or math.prod(shape[1:]) > MAX_VALUES:
        raise ValueError(f"its shape is {shape}; there must be samples, of 1 to {MAX_VALUES:,} values each")
    if math.prod(shape) * dtype.itemsize > size - file.tell():
        raise ValueError(f"it is shorter than the shape {shape} in its header")
    return shape, by_columns, dtype


def _member(archive: zipfile.ZipFile, name: str) -> Samples:
    if (size := archive.getinfo(name).file_size) > MAX_UNPACKED_BYTES:
        raise ValueError(f"{name} unpacks to {size / 2**30:.0f} GiB, past the limit of 64; an .npy file has none")
    with archive.open(name) as file:
        shape, by_columns, dtype = _header(file, size)
        if by_columns:
            require(size, f"{name} in Fortran order", "save it in C order")
            return np.frombuffer(file.read(), dtype, math.prod(shape)).reshape(shape, order="F")
        samples = allocate(shape, dtype.newbyteorder("="))
        for span in spans(samples):
            count = (span.stop - span.start) * math.prod(shape[1:])
            samples[span] = np.frombuffer(file.read(count * dtype.itemsize), dtype, count).reshape(-1, *shape[1:])
        file.read(1)  # reaching the end checks the checksum
        return samples


def _dataset(array: Samples, labels: Samples | None, target: Target, source: str, announce: bool) -> Dataset:
    if array.dtype.kind == "U" or array.ndim < 2:
        raise InputError(f"{source}: it holds {array.dtype} of shape {array.shape}, which are no samples; give numbers")
    try:
        layout = layout_for(array.shape, target)
    except InputError as error:
        raise InputError(f"{source}: " + re.sub(r'layout="(\w+)"', r"--layout \1", str(error))) from error
    samples = map_rows(array, lambda rows: arrange(rows, layout))
    if announce and not (target.layout or target.size):
        reading = f"{array.shape} is read as {layout}, so a sample is {samples.shape[1:]} with its channels first"
        note(f"{Path(source).name}: {reading}; --layout overrides that")
    return Dataset(samples, None if labels is None else as_labels(labels, len(array), source), source=source)


def as_labels(array: Samples, count: int, source: str) -> np.ndarray:
    """Return classes or numbers for one column, bool for several columns of 0 and 1, and else floats."""
    labels = np.asarray(array[:])
    if len(labels) != count or labels.ndim > 2:
        raise InputError(f"{source}: labels of shape {labels.shape} do not fit {count} samples; give a row for each")
    if labels.ndim == 1 or labels.shape[1] == 1:
        whole = labels.dtype.kind == "f" and (labels % 1 == 0).all()
        return labels.ravel().astype(np.int64) if whole else labels.ravel()
    if labels.dtype.kind != "U" and np.isin(labels, (0, 1)).all():
        return labels.astype(bool)
    return labels.astype(np.float64)
