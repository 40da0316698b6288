"""Sorts what the user names into labelled, unlabelled and test data."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from plastica.data import arrays, folders, read
from plastica.data.dataset import Dataset, alike, joined, no_labels
from plastica.data.signals import trimmed
from plastica.data.tables import Columns, read_table
from plastica.data.target import Target
from plastica.errors import InputError
from plastica.progress import note

PATHS = "data", "test", "unlabelled", "labels"


@dataclass(frozen=True)
class Sources:
    """The command line's arguments about data."""

    data: Path
    test: Path | None = None
    unlabelled: Path | None = None
    labels: Path | None = None
    columns: Columns = field(default_factory=Columns)
    skip_bad: bool = False
    numbers: bool = False
    """Whether the labels are numbers to predict."""

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.data, self.test, self.unlabelled) if path]

    def record(self, run: Path) -> dict[str, Any]:
        """As JSON. Paths start from the `run`, so they hold when both are moved, and tell little of the machine."""
        paths = {name: path.resolve() for name in PATHS if (path := getattr(self, name))}
        near = {
            name: os.path.relpath(path, run.resolve())
            for name, path in paths.items()
            if path.drive == run.resolve().drive
        }
        return near | {"columns": self.columns, "skip_bad": self.skip_bad} if near.keys() == paths.keys() else {}

    @classmethod
    def recorded(cls, record: dict[str, Any] | None, run: Path) -> "Sources":
        paths: Any = {name: (run / record[name]).resolve() for name in PATHS if record and name in record}
        if not record or not all(path.exists() for path in paths.values()):
            raise InputError(f"{run}: it does not know where its data is now; give DATA, as for `plastica fit`")
        return cls(**paths, columns=Columns(*record["columns"]), skip_bad=record["skip_bad"])


@dataclass(frozen=True)
class Job:
    training: Dataset | None
    unlabelled: Dataset | None
    test: Dataset | None
    skipped: dict[str, str]
    originals: dict[str, Counter[str]]

    def parts(self) -> dict[str, Dataset]:
        roles = {"labelled": self.training, "unlabelled": self.unlabelled, "test": self.test}
        return {role: part for role, part in roles.items() if part}

    def labelled(self, source: Path) -> Dataset:
        if self.training is None:
            raise no_labels(source)
        return self.training

    def leaks(self) -> list[np.ndarray]:
        """For the training and the unlabelled data, which samples are also in the test data, or in one of its
        groups."""
        masks = []
        for data in self.training, self.unlabelled:
            mask = (
                np.isin(data.identities, self.test.identities)
                if data and self.test
                else np.zeros(len(data or ()), bool)
            )
            if data and self.test and data.groups is not None and self.test.groups is not None:
                mask |= np.isin(data.groups, self.test.groups[self.test.groups != ""])
            masks.append(mask)
        return masks

    def without_leaks(self) -> "Job":
        labelled, unlabelled = self.leaks()
        if not (self.training and (labelled.any() or unlabelled.any())):
            return self
        labels = self.training.required_labels()
        if labelled.all() or (labels.dtype.kind in "Ui" and len(set(labels[~labelled])) < len(set(labels))):
            note(
                "the test data holds whole classes of the training data itself, "
                "so its accuracy says nothing about new samples"
            )
            return self
        note(
            f"{labelled.sum() + unlabelled.sum()} samples are left out of training: they are duplicates of test "
            "samples, or share a group with one"
        )
        return replace(self, training=_part(self.training, ~labelled), unlabelled=_part(self.unlabelled, ~unlabelled))


def gather(sources: Sources, target: Target, cut: Callable[[Dataset], Dataset] = lambda data: data) -> Job:
    """A data set's own train, test and unlabelled splits serve as such; its val split is the test if there is none.

    `cut` makes windows of long recordings.
    """
    target = replace(target, table=sources.labels and sources.labels.resolve())
    main = read(sources.data, target, skip_bad=True)
    like = replace(target, size=main.shape[1:], rate=main.rate)
    parts = {"data": main} | {
        role: read(path, like, skip_bad=True) for role in ("test", "unlabelled") if (path := getattr(sources, role))
    }
    if not sources.skip_bad and (
        faults := {file: cause for part in parts.values() for file, cause in part.skipped.items()}
    ):
        raise folders.unreadable(faults)
    skipped = {
        f"{_root(part)}/{os.path.relpath(file, part.source)}": cause
        for part in parts.values()
        for file, cause in part.skipped.items()
    }
    originals = {
        name: sum((part.originals.get(name, Counter()) for part in parts.values()), Counter())
        for name in main.originals
    }
    if "unlabelled" in parts:
        parts["unlabelled"] = replace(parts["unlabelled"], labels=None)
    tabled = with_labels(list(parts.values()), sources)
    parts = dict(zip(parts, alike([cut(part) for part in tabled]), strict=True))
    main, test = parts["data"], parts.get("test") and held_out(parts["test"])
    if main.splits is not None and "train" in main.splits:
        test = test or (held_out(main) if np.isin(main.splits, ("test", "val")).any() else None)
        main = main.subset(np.isin(main.splits, ("train", "unlabelled")))
    pools = [main]
    if more := parts.get("unlabelled"):
        more = more if more.splits is None else _part(more, more.splits != "test")
        pools += [replace(more, names=[f"{_root(more)}/{more.name(row)}" for row in range(len(more))])] if more else []
    pools = trimmed(pools)
    labelled, unlabelled = (
        [part for pool in pools if (part := _part(pool, pool.labelled == side))] for side in (True, False)
    )
    rest = joined([replace(part, labels=None) for part in unlabelled]) if unlabelled else None
    if test and not test.labelled.any() and not sources.test:
        note(f"{_root(main)}: its test split has no labels, and is left out")
        test = None
    return Job(joined(labelled) if labelled else None, rest, test and only_labelled(test), skipped, originals)


def held_out(data: Dataset, split: str | None = None) -> Dataset:
    """That split of data that has splits; by default the test split, or the val split if only that has labels."""
    present = [] if data.splits is None else np.unique(data.splits).tolist()
    if split and split not in present:
        raise InputError(f"{data.source}: it has no {split} split; leave out --split, or choose from {present}")
    usual = [name for name in ("test", "val") if name in present]
    usual.sort(key=lambda name: not data.labelled[data.splits == name].any())
    if not (split := split or next(iter(usual), None)):
        return data
    note(f"{_root(data)}: its {split} split is the one to score")
    return data.subset(np.asarray(data.splits) == split)


def only_labelled(data: Dataset) -> Dataset:
    if not data.labelled.any():
        raise no_labels(data.source)
    if missing := int((~data.labelled).sum()):
        note(f"{_root(data)}: {missing} samples have no label, and are not scored")
    return data.subset(data.labelled)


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
    samples = [(_root(part), part.name(row)) for part in parts for row in range(len(part))]
    samples += [(_root(part), os.path.relpath(file, part.source)) for part in parts for file in part.skipped]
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


def _root(data: Dataset) -> str:
    return Path(data.source).resolve().name


def _part(data: Dataset | None, mask: np.ndarray) -> Dataset | None:
    return data.subset(mask) if data and mask.any() else None
