"""Muon (Jordan et al. 2024): momentum whose step is first made orthogonal, so that every direction learns alike.

torch's own takes no convolutions and computes in bfloat16, which most processors do slowly.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.8
QUINTIC = 3.4445, -4.7750, 2.0315
ITERATIONS = 4


def orthogonalised(matrix: Tensor) -> Tensor:
    """Return `matrix` with all singular values near 1, by the Newton-Schulz iteration X ← (a + bXXᵀ + c(XXᵀ)²) X.

    Filters are much wider than they are many, so the iteration runs on XXᵀ, and X takes the product of its factors.
    """
    tall, (a, b, c) = len(matrix) > matrix.shape[1], QUINTIC
    x = (matrix.T if tall else matrix) / matrix.norm().clamp_min(1e-12)
    gram, factors = x @ x.T, list[Tensor]()
    for _ in range(ITERATIONS):
        gram = factors[-1] @ gram @ factors[-1] if factors else gram
        factors.append(torch.addmm(gram, gram, gram, beta=b, alpha=c))
        factors[-1].diagonal().add_(a)
    x = reduce(torch.mm, reversed(factors)) @ x
    return x.T if tall else x


def direction(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    """Return a step as (units, all the rest), with rows of about unit length. `state` keeps the momentum."""
    state["momentum"] = gradient.add(state.get("momentum", 0), alpha=MOMENTUM)
    change = orthogonalised(gradient.add(state["momentum"], alpha=MOMENTUM).flatten(1))
    return change.mul_(len(change) ** 0.5 / change.norm().clamp_min(1e-12))


class Muon(torch.optim.Optimizer):
    """Muon for convolutions. A step moves each unit's weights by about `lr` in length; they start at about 1."""

    def __init__(self, weights: Iterable[Tensor], lr: float, decay: float) -> None:
        super().__init__([{"params": list(weights)}], {"lr": lr, "decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                change = direction(weight.grad, self.state[weight])
                weight.mul_(1 - group["lr"] * group["decay"]).sub_(change.view(weight.shape), alpha=group["lr"])
