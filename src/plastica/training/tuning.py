"""Mixed learning: after competition, labels tune the layers by gradient. They may go on competing meanwhile."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from plastica import ranks
from plastica.data import Dataset
from plastica.errors import InputError
from plastica.kernels import sent
from plastica.nn import Whitening, fusion
from plastica.progress import tracking
from plastica.recipes.builder import learners
from plastica.recipes.schema import Tuning
from plastica.training.backprop import pace
from plastica.training.batches import Shuffled
from plastica.training.checkpoints import Checkpoints
from plastica.training.draws import Draws
from plastica.training.folds import spared
from plastica.training.model import Model
from plastica.training.tuner import Tuner
from plastica.training.warps import shifted

SMOOTHING = 0.1
MEASURED_SAMPLES, MEASURED_VALUES = 3000, 2**26


def tune(model: Model, settings: Tuning, data: Dataset, random: np.random.Generator, checkpoints: Checkpoints) -> None:
    taught, labels = np.flatnonzero(~spared(data, model.seed)), model.encode(data)
    if len(taught) < max(2, ranks.size()):
        raise InputError(
            f"{data.source}: too few samples or groups are left to tune on; label more, or leave tuning out"
        )
    batches = Shuffled(len(taught), max(ranks.size(), min(settings.batch, len(taught))), random)
    steps = max(settings.least_steps, math.ceil(settings.epochs * len(taught) / batches.batch))
    rates = {layer: settings.rate * share for layer, share in _shares(model, settings, "gradient").items()}
    rivals = _shares(model, settings, "competition")
    tuner = Tuner(rates, model.width, len(model.classes)).to(model.device)
    draws = Draws(random, batches.batch, ranks.share(batches.batch))

    def batch() -> tuple[Tensor, np.ndarray]:
        rows = taught[next(batches)][draws.own]
        return _varied(model, model.inputs(model.inputs.take(data, rows), draws), settings, draws), labels[rows]

    if checkpoints.fresh and steps:
        moments = model.network.statistics(batch()[0], [layer for layer in rates if isinstance(layer, Whitening)])
        count = min(MEASURED_SAMPLES, max(64, MEASURED_VALUES // model.width))
        with tracking(None):
            tuner.measure(dict(moments), model.all_features(data.subset(np.sort(random.permutation(taught)[:count]))))
    with _learning(tuner.weights()) as weights:
        for step in checkpoints.steps(steps, "Tuning", batches, tuner):
            x, wanted = batch()
            lessons = model.network.statistics(x, rivals) if rivals else []
            logits = tuner(fusion.differentiable(model.network, x))
            loss = F.cross_entropy(logits, sent(wanted, x.device), label_smoothing=SMOOTHING, reduction="sum")
            gradients = ranks.totals(list(torch.autograd.grad(loss / batches.batch, weights)))
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.grad = gradient
            tuner.step(pace(step, steps))
            for layer, wins in lessons:
                layer.step(wins, rivals[layer] * pace(step, steps))


def _shares(model: Model, settings: Tuning, key: str) -> dict[Any, float]:
    """The modules that learn in that way, with their shares of its rate."""
    shares: dict[Any, float] = {}
    for place, modules in learners(model.recipe, model.network).items():
        own = getattr(model.recipe.layers[place], key, 0)
        shares |= dict.fromkeys(modules, getattr(settings, key) if own is None else own)
    return {module: share for module, share in shares.items() if share}


def _varied(model: Model, x: Tensor, settings: Tuning, draws: Draws) -> Tensor:
    x = model.inputs.flipped(x, draws) if model.mirrored else x
    return shifted(x, settings.shift, draws) if settings.shift and x.ndim > 3 else x


@contextmanager
def _learning(weights: list[Tensor]) -> Iterator[list[Tensor]]:
    try:
        with torch.enable_grad():
            yield [weight.requires_grad_() for weight in weights]
    finally:
        for weight in weights:
            weight.requires_grad_(False).grad = None
