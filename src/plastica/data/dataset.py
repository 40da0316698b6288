"""Samples with their labels and names."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plastica.data.storage import spans
from plastica.errors import InputError


@dataclass(frozen=True)
class Dataset:
    samples: np.ndarray
    """(samples, channels, *grid), in the source's own number type. It may be mapped from a file."""
    labels: np.ndarray | None = None
    names: Sequence[str] | None = None
    source: str = "X"
    """What an error message calls this data."""

    def __post_init__(self) -> None:
        if not self.samples.size:
            raise InputError(f"{self.source}: it holds no samples (shape {self.samples.shape}); give at least one")
        if self.samples.dtype.kind == "f":
            for span in spans(self.samples):
                finite = np.isfinite(self.samples[span]).all(axis=tuple(range(1, self.samples.ndim)))
                if not finite.all():
                    name = self.name(span.start + int(finite.argmin()))
                    raise InputError(f"{self.source}: sample {name} holds NaN or inf; remove or replace those values")

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one sample."""
        return self.samples.shape[1:]

    @cached_property
    def peak(self) -> float:
        """The largest magnitude."""
        return max(float(self.samples.max()), -float(self.samples.min()))

    def fingerprint(self) -> dict[str, object]:
        """Changes with any value, label or place."""
        values = hashlib.sha256()
        for span in spans(self.samples):
            values.update(np.ascontiguousarray(self.samples[span]).data)
        labels = hashlib.sha256(repr(None if self.labels is None else self.labels.tolist()).encode())
        return {"shape": list(self.samples.shape), "values": values.hexdigest()[:16], "labels": labels.hexdigest()[:16]}

    def subset(self, rows: np.ndarray) -> "Dataset":
        return Dataset(self.samples[rows], None if self.labels is None else self.labels[rows], source=self.source)

    def name(self, index: int) -> str:
        return str(index) if self.names is None else self.names[index]

    def required_labels(self) -> np.ndarray:
        if self.labels is None:
            raise InputError(
                f"{self.source}: it has no labels; put every picture in a sub-folder named for its class, "
                "or the IDX labels file beside the images file (train/ and test/ are not classes: name one of them)"
            )
        return self.labels
