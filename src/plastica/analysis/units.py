"""What the competitive units do on real samples: how often each wins, and the patches that it wins."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from plastica import kernels
from plastica.data.storage import slices
from plastica.model import Model
from plastica.nn import CompetitiveConv, Whitening

UNITS_SHOWN, PATCHES_SHOWN = 24, 7
MAX_VALUES, MAX_SIDE = 2**24, 256


class Activity(NamedTuple):
    units: int
    dead: int
    """Units that won no patch."""
    patches: int


def activity(model: Model, samples: np.ndarray) -> list[Activity]:
    """Count the dead units of each competitive layer."""
    counts: dict[nn.Module, torch.Tensor] = {}
    for part in slices(len(samples), model.batch):
        for layer, wins in model.network.statistics(model.inputs(samples[part])):
            counts |= {layer: counts.get(layer, 0) + wins.counts} if hasattr(wins, "counts") else {}
    return [Activity(won.numel(), int((won == 0).sum()), int(won[0].sum())) for won in counts.values()]


@torch.no_grad()
def won_patches(model: Model, samples: np.ndarray) -> dict[int, np.ndarray]:
    """Return, for the first layer's busiest units, the patches that they win most clearly, each from another sample.

    A signed unit wins a patch and its negative; those shown have the filter's own sign.
    """
    leaves = [module for module in model.network.modules() if not list(module.children())]
    before, conv = next(
        (pair for pair in pairwise([None, *leaves]) if isinstance(pair[1], CompetitiveConv)), (None, None)
    )
    if not isinstance(conv, CompetitiveConv) or conv.groups > 1:
        return {}
    whitening = before if isinstance(before, Whitening) and conv.weight[0].numel() == conv.in_channels else None
    first = whitening or conv
    x = model.inputs(samples[: max(PATCHES_SHOWN, MAX_VALUES // (conv.out_channels * samples[0, 0].size))])
    x = x[..., :MAX_SIDE, :MAX_SIDE] if x.ndim == 4 else x
    for module in (leaf for leaf in leaves[: leaves.index(first)] if not hasattr(leaf, "parts")):
        x = module(x)
    u = conv(whitening(x) if whitening else x).flatten(2)
    strongest, winners = (u.abs() if conv.signed else u).max(1)
    patches, chosen = kernels.reference.patches(x, first.window), {}
    for unit in winners.flatten().bincount().argsort(descending=True, stable=True)[:UNITS_SHOWN].tolist():
        strength, places = torch.where(u[:, unit] == strongest, strongest, -torch.inf).max(1)
        best = [row for row in strength.argsort(descending=True)[:PATCHES_SHOWN].tolist() if strength[row] > -torch.inf]
        spots = [(row, *np.unravel_index(int(places[row]), patches.shape[1 : x.ndim - 1])) for row in best]
        if spots:
            chosen[unit] = torch.stack([patches[spot] for spot in spots]).numpy(force=True)
    return chosen
