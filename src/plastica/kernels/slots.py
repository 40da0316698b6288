"""Binary feature maps on a GPU: a fixed number of channel indices for each cell, so no size depends on the data."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from plastica.kernels.window import Shape

EMPTY = -1


@dataclass(frozen=True)
class Slots:
    """A binary tensor of shape (samples, channels, *grid)."""

    index: Tensor
    """(samples, *grid, slots) of int32: each cell's channels that are 1, each once, and `EMPTY` in the other slots."""
    channels: int

    @property
    def shape(self) -> Shape:
        return (len(self.index), self.channels, *self.index.shape[1:-1])

    def __len__(self) -> int:
        return len(self.index)

    def by_cell(self) -> Tensor:
        """(samples, cells + 1, slots). The last cell is empty, and stands for any outside the grid."""
        return F.pad(self.index.reshape(len(self), math.prod(self.shape[2:]), -1), (0, 0, 0, 1), value=EMPTY)

    def to_dense(self, dtype: torch.dtype = torch.float32) -> Tensor:
        dense = self.index.new_zeros(*self.index.shape[:-1], self.channels, dtype=dtype)
        return dense.scatter_add_(-1, self.index.clamp_min(0).long(), (self.index != EMPTY).to(dtype)).movedim(-1, 1)
