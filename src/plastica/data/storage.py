"""Samples that may be larger than memory.

Files are read, not mapped: a mapping counts against a memory cap, and a full disk under one kills the process.
"""

import hashlib
import math
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np
import numpy.typing as npt

MAX_BYTES_IN_MEMORY = 2**29
SPAN_VALUES = 2**22


class Lazy:
    """Like an array that is indexed along its first axis alone. `fetch` gives the rows at an array of places."""

    def __init__(self, count: int, fetch: Callable[[np.ndarray], np.ndarray], known: np.ndarray | None = None) -> None:
        self.fetch, none = fetch, fetch(np.arange(0))
        self.known = known
        """What `row_statistics` gives, for rows that are dear to fetch."""
        self.shape, self.dtype = (count, *none.shape[1:]), none.dtype
        self.ndim, self.size = none.ndim, math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        if isinstance(rows, slice):
            return self.fetch(np.arange(*rows.indices(len(self))))
        return self.fetch(np.asarray(rows, np.int64)) if np.ndim(rows) else self.fetch(np.array([rows]))[0]


class Stored(Lazy):
    """Rows that lie one after another in an open `file`, which is closed with this object."""

    def __init__(self, file: IO[bytes], shape: tuple[int, ...], dtype: npt.DTypeLike, offset: int = 0) -> None:
        self.file, self.row_bytes = file, math.prod(shape[1:]) * np.dtype(dtype).itemsize
        row_bytes, lock = self.row_bytes, threading.Lock()

        def fetch(rows: np.ndarray) -> np.ndarray:
            out = np.empty((len(rows), *shape[1:]), dtype)
            starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist()
            with lock:
                for start, stop in zip(starts, [*starts[1:], len(rows)], strict=False):
                    file.seek(offset + int(rows[start]) * row_bytes)
                    if file.readinto(out[start:stop].reshape(-1).view(np.uint8)) < (stop - start) * row_bytes:  # type: ignore[attr-defined]
                        raise OSError(None, "it became shorter while it was read", file.name)
            return out.astype(out.dtype.newbyteorder("="), copy=False)

        super().__init__(shape[0], fetch)
        weakref.finalize(fetch, file.close)

    def __setitem__(self, rows: slice, values: np.ndarray) -> None:
        self.file.seek(rows.start * self.row_bytes)
        self.file.write(np.ascontiguousarray(np.broadcast_to(values, (len(values), *self.shape[1:])), self.dtype).data)


type Samples = np.ndarray | Lazy


def allocate(shape: tuple[int, ...], dtype: npt.DTypeLike) -> np.ndarray | Stored:
    """Return rows to fill: in memory, or if they are many, in a nameless temporary file."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= MAX_BYTES_IN_MEMORY:
        return np.empty(shape, dtype)
    return Stored(tempfile.TemporaryFile(), shape, dtype)


def map_rows(samples: Samples, change: Callable[[np.ndarray], np.ndarray]) -> Lazy:
    return Lazy(len(samples), lambda rows: change(samples[rows]))


def select_rows(samples: Samples, places: np.ndarray) -> Samples:
    """Return those rows, copied only if they are small."""
    if len(places) * math.prod(samples.shape[1:]) <= SPAN_VALUES:
        return samples[places]
    known = cached_statistics(samples)
    return Lazy(len(places), lambda rows: samples[places[rows]], None if known is None else known[places])


def concatenate_rows(parts: Sequence[Samples]) -> Samples:
    """Return the parts one after another. They must share their shape and type."""
    starts = np.cumsum([0, *map(len, parts)])

    def fetch(rows: np.ndarray) -> np.ndarray:
        out, owners = np.empty((len(rows), *parts[0].shape[1:]), parts[0].dtype), starts.searchsorted(rows, "right") - 1
        for owner in np.unique(owners):
            out[owners == owner] = parts[owner][rows[owners == owner] - starts[owner]]
        return out

    if len(parts) == 1:
        return parts[0]
    dear = any(cached_statistics(part) is not None for part in parts)
    return Lazy(int(starts[-1]), fetch, np.concatenate(list(map(row_statistics, parts))) if dear else None)


def padded(signals: np.ndarray, length: int) -> np.ndarray:
    """Return the signals at that length, with NaN at the end."""
    if not (room := length - signals.shape[-1]):
        return signals
    signals = signals.astype(np.result_type(signals, np.float32))
    return np.pad(signals, [(0, 0), (0, 0), (0, room)], constant_values=np.nan)


def slices(count: int, size: int) -> list[slice]:
    """Return `range(count)` in runs of `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def spans(samples: Samples) -> list[slice]:
    """Return runs of rows, each a few megabytes."""
    return slices(len(samples), max(1, SPAN_VALUES // math.prod(samples.shape[1:])))


def cached_statistics(samples: Samples) -> np.ndarray | None:
    return samples.known if isinstance(samples, Lazy) else None


def row_statistics(samples: Samples) -> np.ndarray:
    """Return each row's `digest`, which only its exact duplicates share, and its largest magnitude, `peak`."""
    if (known := cached_statistics(samples)) is not None:
        return known
    found = np.empty(len(samples), [("digest", np.int64), ("peak", np.float64)])
    for span in spans(samples):
        rows = np.ascontiguousarray(samples[span]).reshape(span.stop - span.start, -1)
        found["digest"][span] = np.frombuffer(b"".join(hashlib.sha256(row).digest()[:8] for row in rows), np.int64)
        found["peak"][span] = np.maximum(rows.max(1), -rows.min(1).astype(np.float64))
    return found
