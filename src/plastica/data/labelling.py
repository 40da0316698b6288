"""Gives samples the labels of a table, or makes numbers of their labels."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from plastica.data import arrays
from plastica.data.dataset import Dataset
from plastica.data.sources import Sources
from plastica.data.tables import Columns, read_table
from plastica.errors import InputError


def with_labels(parts: list[Dataset], sources: Sources) -> list[Dataset]:
    parts = _with_table(parts, sources.labels, sources.columns)
    if sources.numbers:
        return [part.with_numbers() for part in parts]
    if (labels := parts[0].labels) is not None and labels.ndim == 1 and labels.dtype.kind == "f":
        raise InputError(f"{parts[0].source}: its labels are not whole numbers; pass --task regression to predict them")
    return parts


def _with_table(parts: list[Dataset], table: Path | None, columns: Columns) -> list[Dataset]:
    """The table's labels take the place of the folders'. Test data that it does not mention keeps its own."""
    if table is None:
        if any(columns):
            raise InputError("--group and --label-column name columns of a table; give it with --labels")
        return parts
    if table.suffix.lower() == ".npy":
        if any(columns):
            raise InputError(
                f"{table}: an array has no headings; give a table, or leave out --group and --label-column"
            )
        return [replace(parts[0], labels=arrays.as_labels(arrays.load(table), len(parts[0]), str(table))), *parts[1:]]
    samples = [(part.root, part.name(row)) for part in parts for row in range(len(part))]
    samples += [(part.root, os.path.relpath(file, part.source)) for part in parts for file in part.skipped]
    entries = read_table(table, samples, columns, in_order=len(parts[0]) * (parts[0].names is None))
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
        done.append(replace(part, labels=labels, groups=groups if columns.group else None))
    if columns.group and (blank := [entry.row for entry in entries.values() if entry.label and not entry.group]):
        raise InputError(
            f"{table}: row {min(blank)} has a label but no {columns.group}; fill that column in for every label"
        )
    return done
