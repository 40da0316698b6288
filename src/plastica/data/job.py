"""Sorts what the user names into labelled, unlabelled and test data."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from plastica.data import folders, read
from plastica.data.dataset import Dataset, concatenate, no_labels, to_common_shape
from plastica.data.labelling import with_labels
from plastica.data.signals import trim_padding
from plastica.data.sources import Sources
from plastica.data.target import Target
from plastica.errors import InputError
from plastica.progress import note


@dataclass(frozen=True)
class Job:
    """The labelled, unlabelled and test data of one fit."""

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
        """Return masks of the labelled and unlabelled samples that are in the test data, or in one of its groups."""
        masks = []
        for data in self.training, self.unlabelled:
            mask = np.isin(data.identities if data else [], self.test.identities if self.test else [])
            if data and self.test and data.groups is not None and self.test.groups is not None:
                mask |= np.isin(data.groups, self.test.groups[self.test.groups != ""])
            masks.append(mask)
        return masks

    def without_leaks(self) -> Job:
        if not self.test:
            return self
        labelled, unlabelled = self.leaks()
        if not (self.training and (labelled.any() or unlabelled.any())):
            return self
        labels = self.training.required_labels()
        if labelled.all() or (labels.dtype.kind in "Ui" and len(set(labels[~labelled])) < len(set(labels))):
            note(
                "the test data holds whole classes of the training data, so its accuracy says nothing about new samples"
            )
            return self
        note(
            f"{labelled.sum() + unlabelled.sum()} samples are left out of training: they are duplicates of test "
            "samples, or share a group with one"
        )
        return replace(self, training=_part(self.training, ~labelled), unlabelled=_part(self.unlabelled, ~unlabelled))


def gather(sources: Sources, target: Target, cut: Callable[[Dataset], Dataset] = lambda data: data) -> Job:
    """Read all the sources, and sort their samples by role. `cut` makes windows of long recordings.

    A data set's own train, test and unlabelled splits serve as such; its val split is the test if there is none.
    """
    target = replace(target, table=sources.labels and sources.labels.resolve())
    main = read(sources.data, target, skip_bad=True)
    like = replace(target, size=main.shape[1:], rate=main.rate, sampling_rate=main.sampling_rate)
    like = replace(like, headings=target.headings or main.headings)
    parts = {"data": main} | {
        role: read(path, like, skip_bad=True) for role in ("test", "unlabelled") if (path := getattr(sources, role))
    }
    faults = {file: cause for part in parts.values() for file, cause in part.skipped.items()}
    if faults and not sources.skip_bad:
        raise folders.unreadable(faults)
    skipped = {
        f"{part.root}/{os.path.relpath(file, part.source)}": cause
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
    parts = dict(zip(parts, to_common_shape([cut(part) for part in tabled]), strict=True))
    main, test = parts["data"], parts.get("test") and held_out(parts["test"])
    if main.splits is not None and "train" in main.splits:
        test = test or (held_out(main) if np.isin(main.splits, ("test", "val")).any() else None)
        main = main.subset(np.isin(main.splits, ("train", "unlabelled")))
    pools = [main]
    if more := parts.get("unlabelled"):
        more = more if more.splits is None else _part(more, more.splits != "test")
        pools += [replace(more, names=[f"{more.root}/{more.name(row)}" for row in range(len(more))])] if more else []
    pools = trim_padding(pools)
    labelled, unlabelled = (
        [part for pool in pools if (part := _part(pool, pool.labelled == side))] for side in (True, False)
    )
    rest = concatenate([replace(part, labels=None) for part in unlabelled]) if unlabelled else None
    if test and not test.labelled.any() and not sources.test:
        note(f"{main.root}: its test split has no labels, and is left out")
        test = None
    return Job(concatenate(labelled) if labelled else None, rest, test and only_labelled(test), skipped, originals)


def held_out(data: Dataset, split: str | None = None) -> Dataset:
    """Return one split of the data: by default the test split, or the val split if only that has labels."""
    present = [] if data.splits is None else np.unique(data.splits).tolist()
    if split and split not in present:
        raise InputError(f"{data.source}: it has no {split} split; leave out --split, or choose from {present}")
    usual = [name for name in ("test", "val") if name in present]
    usual.sort(key=lambda name: not data.labelled[data.splits == name].any())
    if not (split := split or next(iter(usual), None)):
        return data
    note(f"{data.root}: its {split} split is the one to score")
    return data.subset(np.asarray(data.splits) == split)


def only_labelled(data: Dataset) -> Dataset:
    if not data.labelled.any():
        raise no_labels(data.source)
    if missing := int((~data.labelled).sum()):
        note(f"{data.root}: {missing} samples have no label, and are not scored")
    return data.subset(data.labelled)


def _part(data: Dataset | None, mask: np.ndarray) -> Dataset | None:
    return data.subset(mask) if data and mask.any() else None
