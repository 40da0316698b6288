"""The stage in which labels tune competitive layers by gradient. They may go on competing meanwhile."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from plastica import distributed
from plastica.errors import InputError
from plastica.evaluation.folds import tuning_holdout
from plastica.model import Model, augmentation
from plastica.nn import Whitening
from plastica.nn.supervised import BatchNorm
from plastica.progress import tracking
from plastica.readouts.linear import LinearReadout
from plastica.training.batches import BatchSampler
from plastica.training.context import Context
from plastica.training.gradient import gradient_steps, warm_up_and_cool_down
from plastica.training.tuner import Tuner

SMOOTHING = 0.1
MEASURED_SAMPLES, MEASURED_VALUES = 3000, 2**26


def tune(model: Model, context: Context) -> None:
    """Train the layers through a linear head, which is dropped afterwards."""
    settings: Any = model.recipe.tuning
    data, network, random = context.data, model.network, context.random(model)
    rows = np.flatnonzero(~tuning_holdout(data.clusters, model.seed))
    if len(rows) < max(2, distributed.world_size()):
        raise InputError(
            f"{data.source}: too few samples or groups are left to tune on; label more, or leave tuning out"
        )
    sampler = BatchSampler(len(rows), max(distributed.world_size(), min(settings.batch, len(rows))), random)
    steps = max(settings.least_steps, math.ceil(settings.epochs * len(rows) / sampler.batch))
    rates = {layer: settings.rate * share for layer, share in _shares(model, "gradient").items()}
    competing, wins = _shares(model, "competition"), list[Any]()
    norm = BatchNorm(model.width).requires_grad_(False).to(model.device)
    head = LinearReadout(model.width, len(model.classes)).to(model.device)
    scheduler = warm_up_and_cool_down(tuner := Tuner(rates, head), steps)

    def inputs(batch: np.ndarray) -> Tensor:
        x = model.inputs(model.inputs.take(data, batch), sampler.local)
        x = augmentation.flip(x, sampler.local) if model.mirrored else x
        return augmentation.shift(x, settings.shift, sampler.local) if settings.shift and x.ndim > 3 else x

    def logits(batch: np.ndarray) -> Tensor:
        x, scale = inputs(batch), scheduler.get_last_lr()[0]
        wins[:] = [(*pair, scale) for pair in network.statistics(x, competing)] if competing else []
        return head(norm(network._features(x, differentiable=True)))

    if steps and not context.checkpoints.resuming:
        x = inputs(rows[next(sampler)[sampler.local.shard]])
        moments = network.statistics(x, [layer for layer in rates if isinstance(layer, Whitening)])
        count = min(MEASURED_SAMPLES, max(64, MEASURED_VALUES // model.width))
        with tracking(None):
            tuner.measure(dict(moments), model.features(data.subset(np.sort(random.permutation(rows)[:count]))))
    options: Any = {"rows": rows, "smoothing": SMOOTHING, "state": [head]}
    for _ in gradient_steps(model, context, "Tuning", steps, sampler, logits, [scheduler], **options):
        for layer, statistics, scale in wins:
            layer.step(statistics, competing[layer] * scale)


def _shares(model: Model, key: str) -> dict[Any, float]:
    """Return the modules that learn by "gradient" or by "competition", with their shares of its rate."""
    shares: dict[Any, float] = {}
    for place, modules in model.learners_by_layer().items():
        share = getattr(model.recipe.layers[place], key, 0)
        shares |= dict.fromkeys(modules, getattr(model.recipe.tuning, key) if share is None else share)
    return {module: share for module, share in shares.items() if share}
