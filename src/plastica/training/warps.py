"""Random shifts, rotations, stretches and elastic distortions of a training batch."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from plastica.errors import InputError
from plastica.recipes.schema import Input

ELASTIC_POINTS = 5
"""Along each side, this many points are displaced on their own."""


def warp(batch: Tensor, settings: Input, random: np.random.Generator) -> Tensor:
    """Each sample gets its own. A shift alone is by whole cells, which blurs nothing."""
    if not (settings.rotate or settings.stretch or settings.elastic):
        return _shifted(batch, settings.shift, random) if settings.shift else batch
    if batch.ndim != 4:
        raise InputError("input.rotate, stretch and elastic are for pictures; set them to 0")
    count, aspect = len(batch), batch.shape[2] / batch.shape[3]
    angle = random.uniform(-1, 1, count) * math.radians(settings.rotate)
    turn = np.stack([np.cos(angle), -np.sin(angle) * aspect, np.sin(angle) / aspect, np.cos(angle)], 1)
    linear = turn.reshape(count, 2, 2) + random.uniform(-1, 1, (count, 2, 2)) * settings.stretch
    # torch's coordinates run from −1 to 1, so a side is 2 long.
    affine = np.concatenate([linear, random.uniform(-2, 2, (count, 2, 1)) * settings.shift], 2)
    grid = F.affine_grid(batch.new_tensor(affine), list(batch.shape), align_corners=False)
    if settings.elastic:
        moves = batch.new_tensor(random.normal(0, 2 * settings.elastic, (count, 2, ELASTIC_POINTS, ELASTIC_POINTS)))
        grid += F.interpolate(moves, batch.shape[2:], mode="bilinear", align_corners=True).movedim(1, -1)
    return F.grid_sample(batch, grid, padding_mode="border", align_corners=False)


def _shifted(batch: Tensor, share: float, random: np.random.Generator) -> Tensor:
    reach = np.minimum(np.round(np.array(batch.shape[2:]) * share), np.array(batch.shape[2:]) - 1).astype(int)
    windows = F.pad(batch, np.repeat(reach[::-1], 2).tolist(), mode="reflect")
    for axis, side in enumerate(batch.shape[2:], 2):
        windows = windows.unfold(axis, side, 1)
    starts = torch.from_numpy(random.integers(2 * reach + 1, size=(len(batch), len(reach))))
    places: tuple[Tensor | slice, ...] = (torch.arange(len(batch)), slice(None), *starts.T)
    return windows[places]
