"""Samples with their labels and names."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from plastica.data.storage import (
    Samples,
    cached_statistics,
    concatenate_rows,
    map_rows,
    padded,
    row_statistics,
    select_rows,
    spans,
)
from plastica.errors import InputError

COLUMNS = "labels", "names", "splits", "groups", "weights", "recordings", "starts"
"""The fields with an entry for each sample."""
SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["unlabelled", "unlabeled"], "unlabelled"),
}


@dataclass(frozen=True)
class Dataset:
    """Samples of one shape, with what is known of each."""

    samples: Samples
    """(samples, channels, *grid), in the source's own number type."""
    labels: np.ndarray | None = None
    """A class for each sample, where "" is none; or (samples, labels) of bool; or (samples, targets) of floats."""
    names: Sequence[str] | None = None
    source: str = "X"
    """What an error message calls this data."""
    splits: np.ndarray | None = None
    """"train", "val", "test" or "unlabelled", where the source says."""
    groups: np.ndarray | None = None
    """Samples of one group, such as a patient, stay together in validation. "" is no group."""
    weights: np.ndarray | None = None
    """How much each sample counts in training."""
    recordings: np.ndarray | None = None
    """Where samples are windows: the number of the recording that each was cut from. Those of one are neighbours."""
    starts: np.ndarray | None = None
    """Where in its recording each window starts."""
    rate: int | None = None
    """Of sound, in hertz."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The files that could not be read, with the cause."""
    originals: dict[str, Counter[str]] = field(default_factory=dict)
    """How many files had each size and each depth, before they were made alike."""
    headings: tuple[str, ...] | None = None
    """The names of the recordings' channels, or of the columns of a table with a signal in each row."""
    sampling_rate: float | None = None
    """Of recordings that state one and are not sound, in hertz."""

    def __post_init__(self) -> None:
        if not self.samples.size:
            raise InputError(f"{self.source}: it holds no samples (shape {self.samples.shape}); give at least one")

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one sample, channels first."""
        return self.samples.shape[1:]

    @property
    def root(self) -> str:
        """The name of its file or folder."""
        return Path(self.source).resolve().name

    @cached_property
    def peak(self) -> float:
        """The largest magnitude. NaN, other than a gap in a signal, and inf are an error that names the sample."""
        if (known := cached_statistics(self.samples)) is not None and np.isfinite(known["peak"]).all():
            return float(known["peak"].max())
        peak = 0.0
        for span in spans(self.samples):
            values = self.samples[span]
            if values.ndim == 3 and (missing := np.isnan(values)).any():
                values = np.where(missing & ~missing.all((1, 2), keepdims=True), 0, values)
            if not np.isfinite(largest := max(float(values.max()), -float(values.min()))):
                name = self.name(span.start + int(np.isfinite(values).reshape(len(values), -1).all(1).argmin()))
                raise InputError(f"{self.source}: sample {name} holds NaN or inf; remove or replace those values")
            peak = max(peak, largest)
        return peak

    @cached_property
    def digests(self) -> np.ndarray:
        """A number for each sample, which only its exact duplicates share."""
        return row_statistics(self.samples)["digest"]

    @cached_property
    def clusters(self) -> np.ndarray:
        """A number from 0 for each sample, shared by those that must stay together: duplicates, and those of one group
        or recording. Windows can be alike by being silent, so there it is whole recordings that count as duplicates."""
        clusters = np.unique(self.identities, return_inverse=True)[1]
        if self.groups is None:
            return clusters
        from scipy.sparse import coo_array, csgraph

        grouped = self.groups.astype(str) != ""
        edges = clusters[grouped], len(self) + np.unique(self.groups[grouped], return_inverse=True)[1]
        graph = coo_array((np.ones(len(edges[0])), edges), shape=(2 * len(self),) * 2)
        return np.unique(csgraph.connected_components(graph, directed=False)[1][clusters], return_inverse=True)[1]

    @property
    def firsts(self) -> np.ndarray:
        """The place of each recording's first window; or of every sample."""
        return np.arange(len(self)) if self.recordings is None else np.flatnonzero(np.diff(self.recordings, prepend=-1))

    @property
    def identities(self) -> np.ndarray:
        """The `digests`, but for a window that of its whole recording."""
        return np.add.reduceat(self.digests, firsts := self.firsts).repeat(np.diff(firsts, append=len(self)))

    @property
    def labelled(self) -> np.ndarray:
        """Whether each sample has a label."""
        if self.labels is not None and self.labels.dtype.kind == "U":
            return self.labels != ""
        if self.labels is not None and self.labels.dtype.kind == "f":
            return ~np.isnan(self.labels).reshape(len(self), -1).any(1)
        return np.full(len(self), self.labels is not None)

    def fingerprint(self) -> dict[str, Any]:
        """Return the shape and digests that change with any value, label, group or order."""
        columns = {"values": self.digests, "labels": self.labels, "groups": self.groups}
        texts = {name: repr(column.tolist()).encode() for name, column in columns.items() if column is not None}
        return {"shape": list(self.samples.shape)} | {
            name: hashlib.sha256(texts[name]).hexdigest()[:16] for name in texts
        }

    def subset(self, rows: np.ndarray, samples: Samples | None = None) -> Dataset:
        """Return the samples at `rows`, which are places or a mask. `samples` replace their values."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        if samples is None and len(rows) == len(self) and (rows == np.arange(len(self))).all():
            return self
        columns: Any = {name: own[rows] for name in COLUMNS if isinstance(own := getattr(self, name), np.ndarray)}
        columns["names"] = [self.name(row) for row in rows.tolist()]
        part = replace(self, samples=select_rows(self.samples, rows) if samples is None else samples, **columns)
        if samples is None and "digests" in vars(self):
            vars(part)["digests"] = self.digests[rows]
        return part

    def with_numbers(self) -> Dataset:
        """Return the data with its labels as the numbers to predict."""
        if self.labels is None or (self.labels.ndim > 1 and self.labels.dtype.kind == "f"):
            return self
        cells = self.labels.reshape(len(self), -1)
        if cells.dtype.kind == "U":
            places = (f"{self.source}: the label of {self.name(row)}" for row in range(len(self)))
            cells = np.array(list(map(_number, self.labels.tolist(), places, strict=True)))[:, None]
        return replace(self, labels=cells.astype(np.float64))

    def name(self, index: int) -> str:
        return str(index) if self.names is None else self.names[index]

    def required_labels(self) -> np.ndarray:
        if self.labels is None:
            raise no_labels(self.source)
        return self.labels


def _number(cell: str, place: str) -> float:
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell):
        raise InputError(f"{place}, {cell}, could be read two ways; write it with a decimal point and no separators")
    with suppress(ValueError):
        if not cell or math.isfinite(number := float(cell.replace(",", ".").replace("−", "-"))):
            return number if cell else math.nan
    raise InputError(f"{place}, {cell!r}, is not a number; mend it, or leave it empty")


def no_labels(source: object) -> InputError:
    return InputError(
        f"{source}: it has no labels; give a table of them with --labels, put the files in a sub-folder for each "
        "class, or put the IDX labels file beside the images file"
    )


def to_dtype(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return the same brightness in a wider type: integers span their type's range, and floats 0 to 1."""
    if values.dtype == dtype or values.dtype not in (np.uint8, np.uint16) or values.ndim < 3:
        return values.astype(dtype, copy=False)
    return (values * ((np.iinfo(dtype).max if dtype.kind == "u" else 1) / np.iinfo(values.dtype).max)).astype(dtype)


def to_common_shape(parts: Sequence[Dataset]) -> list[Dataset]:
    """Return the parts with one shape and type: grey becomes colour among colour, and signals are padded."""
    if {len(part.shape) for part in parts} == {2}:
        longest = max(part.shape[1] for part in parts)
        pad = partial(padded, length=longest)
        parts = [own if own.shape[1] == longest else replace(own, samples=map_rows(own.samples, pad)) for own in parts]
    shape, dtype = max(part.shape for part in parts), np.result_type(*(part.samples.dtype for part in parts))
    for part in parts:
        if part.shape != shape and (len(shape) < 3 or (part.shape, shape[0]) != ((1, *shape[1:]), 3)):
            first, other = parts[0], part if part.shape != parts[0].shape else max(parts, key=lambda each: each.shape)
            raise InputError(
                f"{other.source}: its samples have the shape {other.shape}, but those of {first.source} have "
                f"{first.shape}; make them alike"
            )

    def widen(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(
            to_dtype(values, dtype) if len(shape) > 2 else values.astype(dtype), (len(values), *shape)
        )

    same = shape, dtype
    return [
        own if (own.shape, own.samples.dtype) == same else replace(own, samples=map_rows(own.samples, widen))
        for own in parts
    ]


def concatenate(parts: Sequence[Dataset], source: str | None = None) -> Dataset:
    """Return the parts one after another. Where only some have labels or groups, the others get blanks."""
    if len(parts) == 1:
        return parts[0]
    columns: Any = {"names": [part.name(row) for part in parts for row in range(len(part))]}
    for name in "labels", "splits", "groups":
        if known := [own for part in parts if (own := getattr(part, name)) is not None]:
            blank = np.full((1, *known[0].shape[1:]), np.nan if known[0].ndim > 1 else "")
            owns = [blank.repeat(len(part), 0) if (own := getattr(part, name)) is None else own for part in parts]
            columns[name] = np.concatenate(owns)
    if any(part.recordings is not None for part in parts):
        owns = [np.arange(len(part)) if part.recordings is None else part.recordings for part in parts]
        columns["recordings"] = np.concatenate(
            [own + sum(earlier.max() + 1 for earlier in owns[:place]) for place, own in enumerate(owns)]
        )
        columns["starts"] = np.concatenate(
            [np.zeros(len(part), int) if part.starts is None else part.starts for part in parts]
        )
    skipped = {file: cause for part in parts for file, cause in part.skipped.items()}
    samples = concatenate_rows([part.samples for part in to_common_shape(parts)])
    columns |= {name: getattr(parts[0], name) for name in ("rate", "headings", "sampling_rate")}
    return Dataset(samples, source=source or parts[0].source, skipped=skipped, **columns)


def from_splits(splits: dict[str, Dataset], source: str) -> Dataset:
    """Return one data set, whose samples are named by their split and their place in it."""
    parts = [
        replace(part, splits=np.full(len(part), split), names=[f"{split}/{part.name(row)}" for row in range(len(part))])
        for split, part in splits.items()
    ]
    return replace(concatenate(parts), source=source)
