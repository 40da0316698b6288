"""Finds the units from whose features a linear map can best give some targets, by orthogonal matching pursuit."""

import torch
from torch import Tensor

from plastica.readouts.ridge.solver import inverse_deviation

ROUNDS = 32
PENALTY = 0.1
"""For each feature that has been chosen."""


def select_units(x: Tensor, targets: Tensor, count: int) -> Tensor:
    """Return (sets, `count`): the units to keep of each set, for `x` as (samples, sets, units, features of a unit).

    Each round takes the units that best match what the earlier ones leave unexplained, so one that only repeats another
    is passed over. It overwrites `x`.
    """
    x = x.sub_(x.mean(0))
    x.mul_(inverse_deviation(torch.linalg.vector_norm(x, dim=0).square() / len(x)))
    rest = targets = targets - targets.mean(0)
    chosen, gram = x.new_zeros(x.shape[1:3], dtype=torch.bool), x.new_zeros(len(x), len(x))
    sets = torch.arange(len(chosen), device=x.device)[:, None]
    for share in torch.arange(count).tensor_split(min(count, ROUNDS)):
        match = (rest.T @ x.flatten(1)).view(-1, *x.shape[1:]).square().sum((0, 3))
        best = match.masked_fill(chosen, -1).topk(len(share)).indices
        chosen.scatter_(1, best, True)
        gram.addmm_(new := x[:, sets, best].flatten(1), new.T)
        penalised = gram.clone()
        penalised.diagonal().add_(PENALTY * len(chosen) * (int(share[-1]) + 1) * x.shape[3])
        rest = torch.cholesky_solve(targets, torch.linalg.cholesky(penalised))
    return chosen.nonzero()[:, 1].view(len(chosen), count)
