"""Folders and archives of files to one data set."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from plastica.data import roles
from plastica.data.dataset import SPLITS, Dataset, concatenate, from_splits
from plastica.data.decoding import decode_all, usual_size
from plastica.data.readers import PICTURE, READERS, Reader, reader_for, tar
from plastica.data.recordings import read_all
from plastica.data.target import Target
from plastica.errors import InputError
from plastica.progress import track

type Roles = dict[str, tuple[str, str]]
"""The class and the split of each sample, by name."""


def read_folder(folder: Path, target: Target) -> Dataset:
    """Read a benchmark's files as its splits, or else the kind of samples that the folder has most of."""
    names = sorted(entry.name for entry in folder.iterdir() if not roles.is_litter(entry.name))
    for reader in READERS:
        splits = reader.splits(folder, names) if reader.splits else {}
        if splits.get("train") and (data := _read_splits(folder, splits, target)):
            return data
    kind, files = roles.choose_samples(roles.walk(str(folder), faults := dict[str, str]()), target, str(folder))
    if not files:
        remedy = "give a folder of pictures, volumes, sounds or recordings, of the run's kind if there is a run"
        raise unreadable(faults) if faults else InputError(f"{folder}: it holds no samples; {remedy}")
    data = read_archives(files, target, str(folder)) if kind == "archives" else read_files(files, target, str(folder))
    return replace(data, skipped=faults | data.skipped)


def _read_splits(folder: Path, splits: dict[str, list[str]], target: Target) -> Dataset | None:
    found = {}
    for split, names in splits.items():
        reads = [(reader_for(name) or PICTURE).read for name in names]
        parts = [
            data for read, name in zip(reads, names, strict=True) if read and (data := read(folder / name, target))
        ]
        if parts:
            found[split] = parts[0] if len(parts) == 1 else replace(concatenate(parts), names=None)
            target = replace(target, headings=target.headings or parts[0].headings)
    return from_splits(found, str(folder)) if "train" in found else None


def read_archives(archives: dict[str, str], target: Target, source: str) -> Dataset:
    """Read tar files, given by the name that their members' names start with.

    Labels come from `.cls` members, and splits from the archives' names; or else both from the folders inside.
    """
    files, written = dict[str, str](), {}
    for shard, path in track(archives.items(), "Listing archives", len(archives)):
        members, written[shard] = tar.list_members(path, roles.is_litter)
        files |= {f"{shard}/{name}".lstrip("/"): part for name, part in members.items()}
    kind, files = roles.choose_samples(files, target, source)
    if kind not in ("pictures", "sounds"):
        raise InputError(f"{source}: its archives hold no pictures or sounds; unpack them")
    shards = {path: shard for shard, path in archives.items()}
    places = {name: (shards[file.archive[0]], file.path) for name, file in files.items()}  # type: ignore[attr-defined]
    # `tar cf pics.tar pics` puts everything in one folder, which is no class.
    common = os.path.commonprefix([inner.split("/")[:-1] for _, inner in places.values()])  # noqa: RUF071
    depth = next((place for place, name in enumerate(common) if name.lower() in SPLITS), len(common))
    found = roles.classes_and_splits((inner.split("/", depth)[-1] for _, inner in places.values()), source)
    named = {
        shard: {SPLITS[word] for word in re.findall("[a-z]+", shard.lower()) if word in SPLITS} for shard in archives
    }
    by_shard, labelled = all(len(words) == 1 for words in named.values()), any(written.values())
    given, owners = dict[str, tuple[str, str]](), dict[tuple[str, str], str]()
    for name, (shard, inner) in places.items():
        if (key := tar.key(inner)) in written[shard] and (other := owners.setdefault((shard, key), inner)) != inner:
            raise InputError(f"{archives[shard]}: {other} and {inner} share one label; keep one for each sample")
        if role := found.get(inner.split("/", depth)[-1]):
            given[name] = (
                written[shard].get(key, "") if labelled else role[0],
                min(named[shard]) if by_shard else role[1],
            )
    return read_files({name: files[name] for name in given}, target, source, given)


def read_files(files: dict[str, str], target: Target, source: str, given: Roles | None = None) -> Dataset:
    """Read files of one kind, given by name. Their folders give their classes and splits, unless those are `given`."""
    readers = defaultdict[Reader, dict[str, str]](dict)
    for name, file in files.items():
        readers[reader_for(file) or PICTURE][name] = file
    kind = next(iter(readers)).kind
    found = [reader.find(own, target) if reader.find else own for reader, own in readers.items()]
    samples = dict(sorted(pair for own in found for pair in own.items()))
    if given is None:
        known = roles.classes_and_splits(samples, source)
    else:
        known = {name: given.get(name) or given.get(name.rpartition("#")[0], ("", "")) for name in samples}
    paths = [samples[name] for name in known]
    if not paths:
        raise InputError(f"{source}: it is part of a sample that starts in another file; give their folder")
    size = target.size or (usual_size(paths, target) if kind in ("pictures", "arrays") else (1,))
    signals = kind != "pictures" and (kind != "arrays" or len(size) == 1)
    values, notes, fields = (
        read_all(paths, target, kind == "sounds") if signals else decode_all(paths, replace(target, size=size))
    )
    if not (kept := [name for name in known if samples[name] not in fields["skipped"]]):
        raise unreadable(fields["skipped"])
    told = defaultdict[str, list[str]](list)
    for text, file in notes:
        told[text].append(Path(file).name)
    for text, own in list(told.items())[:20]:
        roles.tell(source, own, text)
    columns = zip(*((*known[name], getattr(samples[name], "group", "")) for name in kept), strict=True)
    labels, splits, groups = (np.array(column) if any(column) else None for column in columns)
    return Dataset(values, labels, kept, source, splits, groups, **fields)


def unreadable(faults: dict[str, str]) -> InputError:
    """Return the error that lists every file with its cause."""
    (file, cause), *others = faults.items()
    if not others:
        return InputError(f"{file}: it cannot be read ({cause}); replace or remove it, or pass --skip-bad")
    error = InputError(f"{len(faults)} files cannot be read; replace or remove them, or pass --skip-bad")
    for file, cause in faults.items():
        error.add_note(f"{file}: {cause}")
    return error
