"""The supervised stage of the fast backpropagation recipes: Muon for the filters, and Adam for the rest."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plastica import ranks
from plastica.constraints import Chain, Levels, free
from plastica.constraints.layers import constrained_weights
from plastica.data import Dataset
from plastica.kernels import sent
from plastica.nn.supervised import Normalisation
from plastica.recipes.schema import Backprop
from plastica.training.batches import Shuffled
from plastica.training.checkpoints import Checkpoints
from plastica.training.curves import Curve
from plastica.training.draws import Draws
from plastica.training.model import Model
from plastica.training.muon import Muon
from plastica.training.parallel import parallel
from plastica.training.warps import warp

CURVE_POINTS, MOST_WATCHED = 10, 2000
READOUT_RATE, SCALAR_RATE = 0.03, 0.2
"""Adam's rates, as shares of Muon's: for the readout's weights, and for biases and gains."""
WARM_UP, COOL_DOWN = 0.03, 0.8
COMMITMENT = 2.5
"""Twice the sum of the shares by which θ is drawn to its level."""
SETTLING_SAMPLES = 4000


def backpropagate(
    model: Model,
    settings: Backprop,
    data: Dataset,
    test: Dataset | None,
    random: np.random.Generator,
    checkpoints: Checkpoints,
    description: str = "Backpropagating",
) -> None:
    """Leaves the error curve in `model.notes`. Some of the test data is watched, and nothing is learned from it."""
    labels = model.encode(data)
    batches = Shuffled(len(data), min(settings.batch, len(data)), random)
    steps = max(settings.least_steps, math.ceil(settings.epochs * len(data) / batches.batch))
    if checkpoints.fresh and not constrained_weights(model.readout):
        free(model.readout).copy_(
            torch.from_numpy(random.normal(0, model.width**-0.5, model.readout.weight.shape)).float()
        )
    model.readout.requires_grad_()
    optimisers = _optimisers(model, settings)
    rates = [group["lr"] for optimiser in optimisers for group in optimiser.param_groups]
    whole = parallel(nn.Sequential(model.network, model.readout), batches.batch)
    draws = Draws(random, batches.batch, ranks.share(batches.batch))
    watched = test and test.subset(np.arange(0, len(test), math.ceil(len(test) / MOST_WATCHED)))
    curve = Curve(model.notes, steps, CURVE_POINTS, (lambda: model.watched_error(watched)) if watched else None)
    for step in checkpoints.steps(steps, description, batches, curve, *optimisers, keep_end=True):
        groups = [group for optimiser in optimisers for group in optimiser.param_groups]
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate * pace(step, steps)
        rows = next(batches)[draws.own]
        x = _channels_last(warp(model.inputs(model.inputs.take(data, rows), draws), model.recipe.input, draws))
        model.learning(random)
        with torch.enable_grad():
            logits, wanted = whole(x), sent(labels[rows], model.device)
            loss = F.cross_entropy(logits, wanted, label_smoothing=settings.smoothing)
            (loss * (len(rows) * ranks.size() / batches.batch)).backward()
        _commit(model, COMMITMENT * step / steps**2)
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
        if step + 1 == steps:
            _settle_norms(model, data, batches, draws)
        curve.add(step, logits, wanted)
    model.eval().readout.requires_grad_(False)


def pace(step: int, steps: int) -> float:
    """The share of the full rate."""
    return min((step + 1) / steps / WARM_UP, 1, (1 - step / steps) / COOL_DOWN)


def _optimisers(model: Model, settings: Backprop) -> list[torch.optim.Optimizer]:
    learning = [weight for weight in model.network.parameters() if weight.requires_grad]
    scalars = [weight for weight in (*learning, *model.readout.parameters()) if weight.ndim < 2]
    groups = [
        {"params": [free(model.readout)], "lr": settings.rate * READOUT_RATE},
        {"params": scalars, "lr": settings.rate * SCALAR_RATE},
    ]
    filters = (weight for weight in learning if weight.ndim >= 2)
    return [Muon(filters, settings.rate, settings.decay), torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)]


@torch.no_grad()
def _commit(model: Model, share: float) -> None:
    """Draw each θ towards the weight that it gives. Otherwise few-level weights hover at their thresholds, and flip
    back and forth to the last step (Nagel et al. 2022)."""
    for layer in model.modules() if share else ():
        if (constrained := constrained_weights(layer).get("weight")) and isinstance(
            constrained.constraint, Levels | Chain
        ):
            target = constrained.constraint.inverse(constrained.weight(theta := free(layer)))
            theta.lerp_(target, min(share, 1))


def _channels_last(batch: Tensor) -> Tensor:
    return batch.movedim(1, -1).contiguous().movedim(-1, 1)


@torch.no_grad()
def _settle_norms(model: Model, data: Dataset, batches: Shuffled, draws: Draws) -> None:
    """Measure the normalisations anew, without dropout or warps: few-level weights go on flipping to the last step."""
    model.eval()
    norms = [norm.train() for norm in model.modules() if isinstance(norm, Normalisation)]
    for done in range(math.ceil(min(len(data), SETTLING_SAMPLES) / batches.batch) if norms else 0):
        for norm in norms:
            norm.momentum = 1 / (done + 1)
        model.network(_channels_last(model.inputs(model.inputs.take(data, next(batches)[draws.own]), draws)))
