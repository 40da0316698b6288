"""Folders of files. The first level of sub-folders names the classes, or the splits and the next level the classes."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from plastica.data import pictures, shards, stacks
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
    """Its pictures and volumes; or if it has none, or the run was fitted on signals, its sounds; or else its tables.
    Archives are read only where they outnumber all those."""
    kinds = [(*pictures.suffixes(), *stacks.NIFTI, *UNDECODABLE), (*SOUNDS, *OTHER_SOUNDS), TABLES, shards.SUFFIXES]
    kinds = kinds[len(target.size or ()) == 1 :]
    every = sorted(_names(folder, sum(kinds, ())))
    *media, tables, archives = ([name for name in every if name.lower().endswith(suffixes)] for suffixes in kinds)
    # A cover picture does not make a folder of sounds one of pictures, nor a table of labels one of tables.
    names = max(media, key=len) or [name for name in tables if (folder / name).resolve() != target.table]
    if len(archives) > len(names):
        return read_shards(folder, archives, target, str(folder))
    if not names:
        raise InputError(f"{folder}: it holds no samples; give a folder of pictures, volumes, WAV, FLAC or CSV files")
    return read_files([f"{folder}{os.sep}{name}" for name in names], names, target, str(folder), *_roles(names))


def read_shards(folder: Path, archives: list[str], target: Target, source: str) -> Dataset:
    """Labels come from `.cls` members, or else from the folders inside. Splits come from the archives' names, or else
    from those folders."""
    if not (entries := shards.index(folder, archives, (*pictures.suffixes(), *UNDECODABLE), LITTER)):
        raise InputError(f"{source}: its archives hold no pictures; unpack them, or give shards of pictures")
    files, owners, names, written = zip(*entries, strict=True)
    labels, splits = _roles(list(names))
    named = {name: {SPLITS[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLITS} for name in archives}
    if source == str(folder) and all(len(words) == 1 for words in named.values()):
        splits = np.array([min(named[owner]) for owner in owners])
    within = [f"{owner}/{name}" for owner, name in zip(owners, names, strict=True)] if source == str(folder) else names
    return read_files(list(files), list(within), target, source, np.array(written) if any(written) else labels, splits)


def read_files(
    files: list[str],
    names: list[str],
    target: Target,
    source: str,
    labels: np.ndarray | None = None,
    splits: np.ndarray | None = None,
) -> Dataset:
    first = files[0].lower()
    rate = usual_rate(files, target) if first.endswith((*SOUNDS, *OTHER_SOUNDS)) else None
    samples, faults, originals = (
        read_all(files, rate, target.channels) if rate or first.endswith(TABLES) else decode_all(files, target)
    )
    if len(faults) == len(files):
        raise unreadable(faults)
    good = [place for place, file in enumerate(files) if file not in faults]
    labels, splits = (None if column is None else column[good] for column in (labels, splits))
    names = [names[place] for place in good]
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
