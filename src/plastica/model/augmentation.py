"""Random crops, flips, shifts, rotations, stretches and elastic distortions of a training batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from plastica.errors import InputError
from plastica.kernels import to_device
from plastica.recipes.schema import Input

ELASTIC_POINTS = 5
"""Along each side, this many points are displaced on their own."""


@dataclass(frozen=True)
class BatchRandom:
    """Random numbers for a `shard` of a batch. They are drawn for the whole, so they do not depend on the sharding."""

    random: np.random.Generator
    count: int
    shard: slice = slice(None)

    def uniform(self, *shape: int) -> np.ndarray:
        return self.random.random((self.count, *shape))[self.shard]

    def normal(self, *shape: int) -> np.ndarray:
        return self.random.standard_normal((self.count, *shape))[self.shard]


def crop_and_flip(batch: Tensor, settings: Input, random: BatchRandom | None) -> Tensor:
    """Return the centre; or with `random`, any one of the corners and the centre, perhaps flipped."""
    if size := settings.crop:
        room, corners = np.array(batch.shape[2:]) - size, 2 ** (batch.ndim - 2)
        if random:
            choices = (random.uniform(1) * (corners + 1)).astype(int)
            starts = np.where(choices == corners, room // 2, room * (choices >> np.arange(len(room)) & 1))
            batch = boxes(batch, starts, [size] * len(room))
        else:
            for axis, spare in enumerate(room.tolist(), 2):
                batch = batch.narrow(axis, spare // 2, size)
    return flip(batch, random) if settings.flip and random else batch


def flip(batch: Tensor, random: BatchRandom) -> Tensor:
    """Mirror about half of the samples."""
    return torch.where(to_device(random.uniform(*[1] * (batch.ndim - 1)) < 0.5, batch.device), batch.flip(-1), batch)


def warp(batch: Tensor, settings: Input, random: BatchRandom) -> Tensor:
    """Distort each sample in its own way. A shift alone is by whole cells, which blurs nothing."""
    if not (settings.rotate or settings.stretch or settings.elastic):
        return shift(batch, settings.shift, random) if settings.shift else batch
    if batch.ndim != 4:
        raise InputError("input.rotate, stretch and elastic are for pictures; set them to 0")
    aspect, angle = batch.shape[2] / batch.shape[3], (2 * random.uniform() - 1) * math.radians(settings.rotate)
    turn = np.stack([np.cos(angle), -np.sin(angle) * aspect, np.sin(angle) / aspect, np.cos(angle)], 1)
    linear = turn.reshape(-1, 2, 2) + (2 * random.uniform(2, 2) - 1) * settings.stretch
    # torch's coordinates run from −1 to 1, so a side is 2 long.
    affine = np.concatenate([linear, (4 * random.uniform(2, 1) - 2) * settings.shift], 2)
    grid = F.affine_grid(to_device(affine.astype(np.float32), batch.device), list(batch.shape), align_corners=False)
    if settings.elastic:
        moves = (2 * settings.elastic * random.normal(2, ELASTIC_POINTS, ELASTIC_POINTS)).astype(np.float32)
        field = F.interpolate(to_device(moves, batch.device), batch.shape[2:], mode="bilinear", align_corners=True)
        grid += field.movedim(1, -1)
    return F.grid_sample(batch, grid, padding_mode="border", align_corners=False)


def boxes(batch: Tensor, starts: np.ndarray, size: Sequence[int]) -> Tensor:
    """Cut from each sample the box of that `size` at its row of `starts`."""
    for axis, side in enumerate(size, 2):
        batch = batch.unfold(axis, side, 1)
    samples, *corner = to_device(np.vstack([np.arange(len(starts)), starts.T]), batch.device)
    places: tuple[Tensor | slice, ...] = (samples, slice(None), *corner)
    return batch[places]


def shift(batch: Tensor, share: float, random: BatchRandom) -> Tensor:
    """Move each sample by whole cells, up to that `share` of each side."""
    reach = np.minimum(np.round(np.array(batch.shape[2:]) * share), np.array(batch.shape[2:]) - 1).astype(int)
    padded = F.pad(batch, np.repeat(reach[::-1], 2).tolist(), mode="reflect")
    return boxes(padded, (random.uniform(len(reach)) * (2 * reach + 1)).astype(int), batch.shape[2:])
