"""The table of formats. A new format is one file in this folder and one line in `READERS`."""

import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, NoReturn

from plastica.data.dataset import Dataset
from plastica.data.readers import (
    cifar,
    dicom,
    edf,
    heic,
    idx,
    nifti,
    npy,
    nrrd,
    ome,
    pillow,
    recording,
    rows,
    sound,
    stl,
    svhn,
    tar,
    tiff,
    ts,
)
from plastica.data.sample import Sample
from plastica.data.target import Target
from plastica.errors import InputError

ENDING = re.compile(r"(_X|\.nii|\.tar)?\.[a-z]\w*$", re.IGNORECASE)


class Reader(NamedTuple):
    """How to read one format."""

    suffixes: tuple[str, ...]
    kind: str | None = None
    """A folder is read as files of one kind: "pictures" (with volumes), "sounds", "biosignals", "tables", "arrays" or
    "archives". Files of no kind are read only when they are named."""
    open: Callable[[str, Target], Sample] | None = None
    """Opens a file that is one sample."""
    read: Callable[[Path, Target], Dataset | None] | None = None
    """Reads a file of many samples, or returns None to have it opened as one."""
    find: Callable[[dict[str, str], Target], dict[str, str]] | None = None
    """Turns files by name into samples by name, where a sample may be several files, or a part of one."""
    splits: Callable[[Path, list[str]], dict[str, list[str]]] | None = None
    """Picks the files of each split from a folder's names, if the folder is one such data set."""
    matches: Callable[[bytes], bool] | None = None
    """Recognises a file with no suffix by its first bytes."""


def _named(patterns: dict[str, str], folder: Path, names: list[str]) -> dict[str, list[str]]:
    # SVHN's train file comes before its extra one.
    names = sorted(names, key=lambda name: name.startswith("extra"))
    return {split: [name for name in names if re.fullmatch(pattern, name)] for split, pattern in patterns.items()}


def _refuse_pickle(path: Path, target: Target) -> NoReturn:
    raise InputError(f"{path}: it is a pickle, which could run code and is never opened; save it with numpy.save")


def _refuse_raw(file: str, target: Target) -> NoReturn:
    raise ValueError("this format cannot be decoded; export it as TIFF")


READERS = (
    Reader((".tif", ".tiff", ".btf", ".tf8"), "pictures", tiff.open_tiff, find=ome.find_positions),
    Reader((".nii", ".nii.gz"), "pictures", nifti.open_nifti),
    Reader((".nrrd", ".nhdr"), "pictures", nrrd.open_nrrd),
    Reader((".dcm", ".dicom", ".ima"), "pictures", dicom.open_dicom, find=dicom.find_series, matches=dicom.is_dicom),
    Reader((".heic", ".heif", ".hif"), "pictures", heic.open_heic),
    Reader((".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".czi", ".nd2", ".lif"), "pictures", _refuse_raw),
    Reader((".wav", ".flac", ".mp3", ".ogg", ".aiff", ".aif", ".m4a"), "sounds", sound.open_sound),
    Reader((".edf", ".bdf"), "biosignals", edf.open_edf),
    Reader((".csv", ".tsv", ".parquet"), "tables", recording.open_recording, rows.read_rows, splits=rows.split_files),
    Reader((".npy",), "arrays", npy.open_npy, npy.read_npy),
    Reader(tar.SUFFIXES, "archives"),
    Reader((".npz",), read=npy.read_npz),
    Reader((".ts",), read=ts.read_ts),
    Reader(("_x.bin",), read=stl.read_stl, splits=partial(_named, stl.FILES)),
    Reader((".bin",), read=cifar.read_cifar, splits=partial(_named, cifar.FILES)),
    Reader((".mat",), read=svhn.read_svhn, splits=partial(_named, svhn.FILES)),
    Reader((".pkl", ".pickle", ".pt", ".pth", ".joblib"), read=_refuse_pickle),
    Reader((), read=idx.read_idx, matches=idx.is_idx),
)
PICTURE = Reader((".jpg", ".jpeg", ".png"), "pictures", pillow.open_picture)
"""For every other suffix that Pillow knows."""


@cache
def _by_suffix(ending: str) -> Reader | None:
    found = next((reader for reader in (*READERS, PICTURE) if ending.endswith(reader.suffixes)), None)
    return found or (PICTURE if ending.endswith(pillow.suffixes()) else None)


def reader_for(file: str) -> Reader | None:
    """Return the reader of a file: by its suffix, or if it has none, by its first bytes."""
    name = getattr(file, "path", file)
    ending = found[0].lower() if (found := ENDING.search(name[-16:])) else ""
    if (reader := _by_suffix(ending)) or ending not in ("", ".gz", ".idx") or not Path(name).is_file():
        return reader
    with Path(name).open("rb") as opened:
        head = opened.read(132)
    return next((reader for reader in READERS if reader.matches and reader.matches(head)), None)


def open_sample(file: str, target: Target) -> Sample:
    """Open a file that is one sample. One of no known format is tried as a picture."""
    return ((reader_for(file) or PICTURE).open or pillow.open_picture)(file, target)
