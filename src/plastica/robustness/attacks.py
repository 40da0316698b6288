"""Searches for a wrong answer within ±ε of every value."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from plastica.robustness.attacked_model import AttackedModel

STEPS, MOMENTUM = 20, 0.75
FIRST_SHARE = 0.3
"""Of a sample's cells, in the first boxes."""


def by_gradient(
    attacked: AttackedModel, x: Tensor, rows: slice, epsilon: float, generator: torch.Generator, transfer: bool = False
) -> Tensor:
    """Attack by projected steps along the gradient's sign, with momentum, from a random start.

    Return the step with the lowest margin; or for `transfer`, the last one up the cross-entropy.
    """
    low, high = (x - epsilon).clamp_min(0), (x + epsilon).clamp_max(1)
    trial, direction = low.lerp(high, torch.rand(x.shape, generator=generator).to(x.device)), torch.zeros_like(x)
    best, lowest, each = x, attacked.margins(x, rows), (-1, *[1] * (x.ndim - 1))
    for step in range(STEPS):
        with torch.enable_grad():
            if transfer:
                loss = F.cross_entropy(attacked.logits(trial.requires_grad_()), attacked.labels[rows], reduction="sum")
            else:
                loss = -attacked.margins(trial.requires_grad_(), rows).sum()
            (slope,) = torch.autograd.grad(loss, trial)
        direction = MOMENTUM * direction + F.normalize(slope.flatten(1), 1, eps=1e-30).view(x.shape)
        trial = (trial.detach() + epsilon * (1 - step / STEPS) / 2 * direction.sign()).clamp(low, high)
        if not transfer:
            margins = attacked.margins(trial, rows)
            best, lowest = torch.where((margins < lowest).view(each), trial, best), lowest.minimum(margins)
    return trial if transfer else best


def by_search(
    attacked: AttackedModel, x: Tensor, rows: slice, epsilon: float, queries: int, generator: torch.Generator
) -> Tensor:
    """Attack by the square attack (Andriushchenko et al. 2020), which sees only the scores.

    It starts from stripes, sets ever smaller random boxes to ±ε, and keeps each change that lowers the margin.
    """

    def signs(count: int, *grid: int) -> Tensor:
        return (2.0 * torch.randint(2, (count, x.shape[1], *grid), generator=generator) - 1).to(x.device)

    best, lowest, grid = x.clone(), attacked.margins(x, rows), x.shape[2:]
    places, change = torch.arange(rows.start, rows.stop, device=x.device), torch.zeros_like(x)
    for query in range(queries):
        if not len(live := (lowest > 0).nonzero()[:, 0]):
            break
        if query:
            reach = (FIRST_SHARE / (1 + 200 * query / queries)) ** (1 / len(grid))
            box = _boxes(len(live), grid, reach, generator).to(x.device)
            new = signs(len(live), *[1] * len(grid))
            same = ((change[live] == new) | ~box).flatten(1).all(1).view(-1, *[1] * (x.ndim - 1))
            tried = torch.where(box, torch.where(same, -new, new), change[live])
        else:
            tried = signs(len(live), *[1] * (len(grid) - 1), grid[-1]).expand(-1, *x.shape[1:])
        margins = attacked.margins(trial := (x[live] + epsilon * tried).clamp(0, 1), places[live])
        better = margins < (lowest[live] if query else math.inf)
        kept = live[better]
        best[kept], lowest[kept], change[kept] = trial[better], margins[better], tried[better]
    return best


def _boxes(count: int, grid: torch.Size, reach: float, generator: torch.Generator) -> Tensor:
    """Return (count, 1, *grid): a random box in each, whose sides are that share of the grid's."""
    inside = torch.ones(count, 1, *grid, dtype=torch.bool)
    for axis, cells in enumerate(grid):
        side = int(np.clip(round(reach * cells), 1, cells))
        offsets = torch.arange(cells) - torch.randint(cells - side + 1, (count, 1), generator=generator)
        inside &= ((offsets >= 0) & (offsets < side)).view(count, 1, *[1] * axis, cells, *[1] * (len(grid) - axis - 1))
    return inside
