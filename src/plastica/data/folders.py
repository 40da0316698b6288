"""Folders of files. The first level of sub-folders names the classes, or the splits and the next level the classes."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from plastica.data import pictures, stacks
from plastica.data.dataset import Dataset
from plastica.data.decoding import decode_all
from plastica.data.recordings import SOUNDS, TABLES, read_all, usual_rate
from plastica.data.target import Target
from plastica.errors import InputError

UNDECODABLE = ".heic", ".heif", ".avif", ".jxl", ".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".czi", ".nd2", ".lif"
"""Pictures that would otherwise be passed over in silence."""
OTHER_SOUNDS = ".mp3", ".ogg", ".aiff", ".aif", ".m4a"
"""Read where libsndfile can, and else listed as unreadable."""
LITTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}
SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["unlabelled", "unlabeled"], "unlabelled"),
}


def read_folder(folder: Path, target: Target) -> Dataset:
    """Its pictures and volumes; or if it has none, or the run was fitted on signals, its sounds; or else its tables."""
    kinds = [(*pictures.suffixes(), *stacks.NIFTI, *UNDECODABLE), (*SOUNDS, *OTHER_SOUNDS), TABLES][
        len(target.size or ()) == 1 :
    ]
    every = sorted(_names(folder, sum(kinds, ())))
    found = [[name for name in every if name.lower().endswith(suffixes)] for suffixes in kinds]
    # A cover picture does not make a folder of sounds one of pictures, nor a table of labels one of tables.
    if not (
        names := max(found[:-1], key=len) or [name for name in found[-1] if (folder / name).resolve() != target.table]
    ):
        raise InputError(f"{folder}: it holds no samples; give a folder of pictures, volumes, WAV, FLAC or CSV files")
    return read_files([f"{folder}{os.sep}{name}" for name in names], names, target, str(folder), classes=True)


def read_files(files: list[str], names: list[str], target: Target, source: str, classes: bool = False) -> Dataset:
    first = files[0].lower()
    rate = usual_rate(files, target) if first.endswith((*SOUNDS, *OTHER_SOUNDS)) else None
    samples, faults, originals = (
        read_all(files, rate, target.channels) if rate or first.endswith(TABLES) else decode_all(files, target)
    )
    if len(faults) == len(files):
        raise unreadable(faults)
    names = [name for name, file in zip(names, files, strict=True) if file not in faults]
    labels, splits = _roles(names) if classes else (None, None)
    return Dataset(samples, labels, names, source, splits, rate=rate, skipped=faults, originals=originals)


def unreadable(faults: dict[str, str]) -> InputError:
    """Every file is listed."""
    (file, cause), *others = faults.items()
    if not others:
        return InputError(f"{file}: it cannot be read ({cause}); replace or remove it, or pass --skip-bad")
    error = InputError(f"{len(faults)} files cannot be read; replace or remove them, or pass --skip-bad")
    for file, cause in faults.items():
        error.add_note(f"{file}: {cause}")
    return error


def _roles(names: list[str]) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Each file's class and split. One outside every class folder, or in unlabelled/, has no label."""
    folders = [name.split("/")[:-1] for name in names]
    tops = {SPLITS.get(own[0].lower()) for own in folders if own}
    splits = None
    if None not in tops and tops - {"unlabelled"}:
        splits = np.array([SPLITS[own[0].lower()] if own else "unlabelled" for own in folders])
        folders = [own[1:] for own in folders]
    classes = [own[0] if own and SPLITS.get(own[0].lower()) != "unlabelled" else "" for own in folders]
    return np.array([unicodedata.normalize("NFC", name) for name in classes]) if any(classes) else None, splits


def _names(
    folder: Path, suffixes: tuple[str, ...], prefix: str = "", outer: frozenset[Path] = frozenset()
) -> Iterator[str]:
    if (real := folder.resolve()) in outer:
        return
    entries = list(os.scandir(folder))
    # A run that was moved among the data has pictures of its own.
    if prefix and {"run.json", "weights.safetensors"} <= {entry.name for entry in entries}:
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name in LITTER:
            continue
        if entry.is_dir():
            yield from _names(Path(entry.path), suffixes, f"{prefix}{entry.name}/", outer | {real})
        elif entry.name.lower().endswith(suffixes):
            yield prefix + entry.name
