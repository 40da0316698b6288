"""Gives samples the labels of a table, or makes numbers of their labels."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from plastica.data import roles
from plastica.data.dataset import Dataset
from plastica.data.readers import npy
from plastica.data.sources import Sources
from plastica.data.tables import Columns, read_table
from plastica.errors import InputError
from plastica.progress import note


def with_labels(parts: list[Dataset], sources: Sources) -> list[Dataset]:
    """Return the parts with the labels and groups of the sources' table, as numbers if those are asked for."""
    parts = _with_table(parts, sources.labels, sources.columns)
    if not sources.columns.group and any(part.groups is not None for part in parts):
        patients = {group for part in parts if part.groups is not None for group in part.groups.tolist()}
        note("each patient's files stay together in validation" if len(patients) > 1 else "all files name one patient")
        parts = parts if len(patients) > 1 else [replace(part, groups=None) for part in parts]
    if sources.numbers:
        return [part.with_numbers() for part in parts]
    if (labels := parts[0].labels) is not None and labels.ndim == 1 and labels.dtype.kind == "f":
        raise InputError(f"{parts[0].source}: its labels are not whole numbers; pass --task regression to predict them")
    if labels is not None and labels.dtype.kind == "U":
        spellings = Counter(label.casefold() for label in set(labels.tolist()))
        alike = sorted(label for label in set(labels.tolist()) if spellings[label.casefold()] > 1)
        roles.tell(parts[0].source, alike, "these labels differ only in letter case, and are separate classes")
    return parts


def _with_table(parts: list[Dataset], table: Path | None, columns: Columns) -> list[Dataset]:
    """Put the table's labels in the place of the folders'. Test data that it does not mention keeps its own."""
    if table is None:
        if any(columns):
            raise InputError("--group and --label-column name columns of a table; give it with --labels")
        return parts
    if table.suffix.lower() == ".npy":
        if any(columns):
            raise InputError(f"{table}: an array has no headings; give a table to use --group or --label-column")
        return [replace(parts[0], labels=npy.as_labels(npy.load(table), len(parts[0]), str(table))), *parts[1:]]
    samples = [(part.root, part.name(row)) for part in parts for row in range(len(part))]
    samples += [(part.root, os.path.relpath(file, part.source)) for part in parts for file in part.skipped]
    # A row that names a file holds for all its positions.
    files = {place: (root, name.rpartition("#")[0]) for place, (root, name) in enumerate(samples) if "#" in name[-6:]}
    whole = {file: len(samples) + number for number, file in enumerate(dict.fromkeys(files.values()))}
    entries = read_table(table, [*samples, *whole], columns, in_order=len(parts[0]) * (parts[0].names is None))
    entries = {place: entries[whole[file]] for place, file in files.items() if whole[file] in entries} | entries
    start, done = 0, list[Dataset]()
    for part in parts:
        own = [entries.get(place) for place in range(start, start + len(part))]
        start += len(part)
        labels, groups = (
            np.array([getattr(entry, column) if entry else "" for entry in own]) for column in ("label", "group")
        )
        tested = np.full(len(part), bool(done)) if part.splits is None else np.isin(part.splits, ("test", "val"))
        if part.labels is not None and part.labels.ndim == 1 and not (labels[tested] != "").any():
            labels = np.where(tested, part.labels.astype(str), labels)
        done.append(replace(part, labels=labels, groups=groups if columns.group else part.groups))
    if columns.group and (blank := [entry.row for entry in entries.values() if entry.label and not entry.group]):
        raise InputError(f"{table}: row {min(blank)} has a label but no {columns.group}; fill that column in")
    return done
