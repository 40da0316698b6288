"""The supervised stage of the fast backpropagation recipes: Muon for the filters, and Adam for the rest."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plastica.constraints import Chain, Levels, free
from plastica.constraints.layers import constrained_weights
from plastica.data import Dataset
from plastica.model import Model
from plastica.model.augmentation import warp
from plastica.nn.supervised import BatchNorm
from plastica.progress import tracking
from plastica.training.batches import BatchSampler
from plastica.training.context import Context
from plastica.training.gradient import Curve, gradient_steps, initialise_readout, train_mode, warm_up_and_cool_down
from plastica.training.muon import Muon

CURVE_POINTS, MAX_WATCHED = 10, 2000
READOUT_RATE, SCALAR_RATE = 0.03, 0.2
"""Adam's rates, as shares of Muon's: for the readout's weights, and for biases and gains."""
COMMITMENT = 2.5
"""Twice the sum of the shares by which θ is drawn to its level."""
SETTLING_SAMPLES = 4000


def backpropagate(model: Model, context: Context) -> None:
    """Train the whole network and its readout on the labels."""
    settings: Any = model.recipe.readout
    data, test, random = context.data, context.watched, context.random(model)
    sampler = BatchSampler(len(data), min(settings.batch, len(data)), random)
    steps = max(settings.least_steps, math.ceil(settings.epochs * len(data) / sampler.batch))
    initialise_readout(model, context)

    def logits(rows: np.ndarray) -> Tensor:
        x = warp(model.inputs(model.inputs.take(data, rows), sampler.local), model.recipe.input, sampler.local)
        return model.readout(train_mode(model, random)(_channels_last(x)))

    watched = test and test.subset(np.arange(0, len(test), math.ceil(len(test) / MAX_WATCHED)))
    curve = Curve(model, steps, CURVE_POINTS, tracking(None)(lambda: 1 - model.accuracy(watched)) if watched else None)
    schedulers = [warm_up_and_cool_down(optimizer, steps) for optimizer in _optimizers(model, settings)]
    options: Any = {"smoothing": settings.smoothing, "curve": curve}
    for step in gradient_steps(model, context, "Backpropagating", steps, sampler, logits, schedulers, **options):
        _commit(model, COMMITMENT * step / steps**2)
        if step + 1 == steps:
            _measure_norms(model, data, sampler)


def _optimizers(model: Model, settings: Any) -> list[torch.optim.Optimizer]:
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
    """Draw each θ towards its level, or few-level weights would flip back and forth to the end (Nagel et al. 2022)."""
    for layer in model.modules() if share else ():
        if (held := constrained_weights(layer).get("weight")) and isinstance(held.constraint, Levels | Chain):
            target = held.constraint.inverse(layer.weight)  # type: ignore[arg-type]
            free(layer).lerp_(target, min(share, 1))


def _channels_last(batch: Tensor) -> Tensor:
    return batch.movedim(1, -1).contiguous().movedim(-1, 1)


@torch.no_grad()
def _measure_norms(model: Model, data: Dataset, sampler: BatchSampler) -> None:
    """Measure the batch normalisations anew, for the final weights and without dropout or warps."""
    norms = {norm.train(): norm.momentum for norm in model.eval().modules() if isinstance(norm, BatchNorm)}
    for done in range(math.ceil(min(len(data), SETTLING_SAMPLES) / sampler.batch) if norms else 0):
        for norm in norms:
            norm.momentum = 1 / (done + 1)
        rows = next(sampler)[sampler.local.shard]
        model.network(_channels_last(model.inputs(model.inputs.take(data, rows), sampler.local)))
    for norm, momentum in norms.items():
        norm.momentum = momentum
