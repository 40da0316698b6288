"""Folders of pictures. The first level of sub-folders names the classes."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import joblib
import numpy as np
from PIL import Image

from plastica.data.dataset import Dataset
from plastica.data.pictures import Target, decode, deepen, upright_size
from plastica.data.storage import allocate, slices
from plastica.errors import InputError
from plastica.progress import track

BYTES_WORTH_PROCESSES = 2**24
"""Decoding holds the GIL for much of its time, so large jobs go to processes, which take a moment to start."""
BYTES_PER_OPENING = 4096
UNDECODABLE = (".heic", ".heif", ".avif", ".jxl", ".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw")
"""Pictures that would otherwise be skipped in silence."""
SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}


def read_pictures(path: Path, target: Target) -> Dataset:
    root, names = (path.parent, [path.name]) if path.is_file() else (path, sorted(_picture_names(path)))
    if not names:
        raise InputError(f"{path}: it holds no pictures; give a folder of PNG, JPEG, TIFF or other picture files")
    files = [f"{root}{os.sep}{name}" for name in names]
    classes = [unicodedata.normalize("NFC", name.partition("/")[0]) for name in names if "/" in name]
    labels = np.array(classes) if len(classes) == len(names) and not _are_splits(set(classes)) else None
    return Dataset(_decode_all(files, target), labels, names, str(path))


def _are_splits(folders: set[str]) -> bool:
    """Whether the sub-folders are train/ and test/, and so no classes."""
    return {folder.lower() for folder in folders} <= SPLITS


def _picture_names(folder: Path, prefix: str = "", ancestors: frozenset[Path] = frozenset()) -> Iterator[str]:
    if (real := folder.resolve()) in ancestors:
        return
    suffixes = tuple(suffix for suffix, kind in Image.registered_extensions().items() if kind in _picture_formats())
    for entry in list(os.scandir(folder)):
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from _picture_names(Path(entry.path), f"{prefix}{entry.name}/", ancestors | {real})
        elif entry.name.lower().endswith(suffixes):
            yield prefix + entry.name
        elif entry.name.lower().endswith(UNDECODABLE):
            raise InputError(f"{entry.path}: Pillow cannot decode this kind of picture; convert it to PNG or remove it")


def _picture_formats() -> set[str]:
    """What Pillow opens, less the formats that it can only identify, or that it hands to another program."""
    return (set(Image.OPEN) | {"MPO"}) - {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}


def _usual_size(files: list[str], longest_side: int) -> tuple[int, ...]:
    """The median height and width of up to 200 evenly spaced files, shrunk together to fit `longest_side`."""
    size = np.median([upright_size(file) for file in files[:: -(-len(files) // 200)]], axis=0)
    return tuple(max(1, round(side)) for side in size * min(1, longest_side / size.max()))


def _decode_chunk(files: list[str], size: tuple[int, ...], channels: int | None) -> np.ndarray:
    pictures = [decode(file, size) for file in files]
    if channels == 1:
        for file, picture in zip(files, pictures, strict=True):
            if len(picture) > 1 and (picture != picture[0]).any():
                raise InputError(f"{file}: it has 3 channels, but the run was fitted on 1; convert it to grey")
        pictures = [picture[:1] for picture in pictures]
    dtype = np.result_type(*{picture.dtype for picture in pictures})
    chunk = np.empty((len(files), channels or max(map(len, pictures)), *size), dtype)
    for row, picture in zip(chunk, pictures, strict=True):
        row[:] = deepen(picture, dtype)
    return chunk


def _decode_all(files: list[str], target: Target) -> np.ndarray:
    """Grey among colour becomes colour, and 8 bits among 16 become 16."""
    size = target.size or _usual_size(files, target.longest_side)
    if len(size) != 2:
        raise InputError(f"{files[0]}: it is a picture, but the run was fitted on samples of size {size}; use those")
    probe = files[:: -(-len(files) // 50)]
    cost = sum(Path(file).stat().st_size + BYTES_PER_OPENING for file in probe) / len(probe)
    parts = slices(len(files), max(1, min(int(2**21 / cost), 2**22 // (size[0] * size[1]))))
    parallel = joblib.Parallel(-1 if cost * len(files) > BYTES_WORTH_PROCESSES else 1, return_as="generator")
    chunks = parallel(joblib.delayed(_decode_chunk)(files[part], size, target.channels) for part in parts)
    samples = np.empty((0, 0, *size), np.uint8)
    for chunk, part in zip(track(chunks, "Reading pictures", len(parts)), parts, strict=True):
        channels, dtype = max(samples.shape[1], chunk.shape[1]), np.result_type(samples, chunk)
        if (channels, dtype) != (samples.shape[1], samples.dtype):
            wider = allocate((len(files), channels, *size), dtype)
            for done in parts[: parts.index(part)]:
                wider[done] = deepen(samples[done], dtype)
            samples = wider
        samples[part] = deepen(chunk, dtype)
    return samples
