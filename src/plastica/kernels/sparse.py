"""Binary feature maps, held as the indices of their ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from plastica.errors import InputError
from plastica.kernels.window import Shape


@dataclass(frozen=True)
class Sparse:
    """A binary tensor of shape (samples, channels, *grid).

    The ones of sample n in cell i are `index[n, starts[n, i]:starts[n, i + 1]]`, each written as
    `i * channels + channel`. Cells are in row-major order, so a run of neighbouring cells is one slice.
    """

    index: np.ndarray
    starts: np.ndarray
    channels: int
    grid: Shape
    value: float = 1.0
    """What each entry adds. Only flat features, averaged over views, repeat an index and have a value under 1."""
    memo: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)
    """What kernels have derived from this map."""

    @classmethod
    def empty(cls, samples: int, channels: int, grid: Shape, per_cell: int) -> Sparse:
        """All zeros, with room for `per_cell` ones in each cell."""
        cells = math.prod(grid)
        if cells * channels >= 2**31:
            raise InputError(
                f"a map of {channels} channels on {grid} is past the limit of 2³¹ values; use smaller samples"
            )
        index = np.zeros((samples, cells * per_cell), np.int32)
        return cls(index, np.zeros((samples, cells + 1), np.int32), channels, grid)

    @property
    def shape(self) -> Shape:
        return (len(self.index), self.channels, *self.grid)

    @property
    def per_cell(self) -> int:
        """No cell has more ones than this."""
        return self.index.shape[1] // math.prod(self.grid)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, samples: slice | np.ndarray) -> Sparse:
        return self.with_rows(lambda rows: rows[samples])

    def with_rows(self, change: Callable[[np.ndarray], np.ndarray]) -> Sparse:
        """The map of other samples, which `change` picks or joins."""
        return replace(self, index=change(self.index), starts=change(self.starts))

    def to_dense(self) -> torch.Tensor:
        dense = np.zeros((len(self), *self.grid, self.channels), np.float32)
        used = np.arange(self.index.shape[1]) < self.starts[:, -1:]
        places = self.index + np.arange(len(self))[:, None] * math.prod(self.shape[1:])
        np.add.at(dense.reshape(-1), places[used], np.float32(self.value))
        return torch.from_numpy(dense).movedim(-1, 1)
