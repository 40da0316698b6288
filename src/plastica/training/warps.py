"""Random shifts, rotations, stretches and elastic distortions of a training batch."""

import math
from collections.abc import Sequence

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from plastica.errors import InputError
from plastica.kernels import sent
from plastica.recipes.schema import Input
from plastica.training.draws import Draws

ELASTIC_POINTS = 5
"""Along each side, this many points are displaced on their own."""


def warp(batch: Tensor, settings: Input, draws: Draws) -> Tensor:
    """Each sample gets its own. A shift alone is by whole cells, which blurs nothing."""
    if not (settings.rotate or settings.stretch or settings.elastic):
        return shifted(batch, settings.shift, draws) if settings.shift else batch
    if batch.ndim != 4:
        raise InputError("input.rotate, stretch and elastic are for pictures; set them to 0")
    aspect, angle = batch.shape[2] / batch.shape[3], (2 * draws.uniform() - 1) * math.radians(settings.rotate)
    turn = np.stack([np.cos(angle), -np.sin(angle) * aspect, np.sin(angle) / aspect, np.cos(angle)], 1)
    linear = turn.reshape(-1, 2, 2) + (2 * draws.uniform(2, 2) - 1) * settings.stretch
    # torch's coordinates run from −1 to 1, so a side is 2 long.
    affine = np.concatenate([linear, (4 * draws.uniform(2, 1) - 2) * settings.shift], 2)
    grid = F.affine_grid(sent(affine.astype(np.float32), batch.device), list(batch.shape), align_corners=False)
    if settings.elastic:
        moves = (2 * settings.elastic * draws.normal(2, ELASTIC_POINTS, ELASTIC_POINTS)).astype(np.float32)
        field = F.interpolate(sent(moves, batch.device), batch.shape[2:], mode="bilinear", align_corners=True)
        grid += field.movedim(1, -1)
    return F.grid_sample(batch, grid, padding_mode="border", align_corners=False)


def boxes(batch: Tensor, starts: np.ndarray, size: Sequence[int]) -> Tensor:
    """From each sample, the box of that `size` at its own row of `starts`."""
    for axis, side in enumerate(size, 2):
        batch = batch.unfold(axis, side, 1)
    samples, *corner = sent(np.vstack([np.arange(len(starts)), starts.T]), batch.device)
    places: tuple[Tensor | slice, ...] = (samples, slice(None), *corner)
    return batch[places]


def shifted(batch: Tensor, share: float, draws: Draws) -> Tensor:
    reach = np.minimum(np.round(np.array(batch.shape[2:]) * share), np.array(batch.shape[2:]) - 1).astype(int)
    padded = F.pad(batch, np.repeat(reach[::-1], 2).tolist(), mode="reflect")
    return boxes(padded, (draws.uniform(len(reach)) * (2 * reach + 1)).astype(int), batch.shape[2:])
