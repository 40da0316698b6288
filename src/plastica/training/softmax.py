"""The supervised stage of the papers' recipes: plain SGD on the readout, and on any layers that backpropagate."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.optim import lr_scheduler

from plastica import distributed, kernels
from plastica.constraints import free
from plastica.data import Dataset
from plastica.data.storage import allocate, slices
from plastica.kernels import Map, Sparse
from plastica.model import Model
from plastica.model.augmentation import BatchRandom
from plastica.training.batches import BatchSampler
from plastica.training.context import Context
from plastica.training.gradient import Curve, gradient_steps, initialise_readout, train_mode

CURVE_POINTS = 20


class _Features:
    """A data set's features: stored if they are `fixed`, and else computed on demand, as always on a GPU."""

    def __init__(self, model: Model, data: Dataset, fixed: bool) -> None:
        self.model, self.data = model, data
        self.stored: Any = None
        arrays: list[Any] = []
        for rows, x in model.feature_batches(data) if fixed and model.device.type == "cpu" else ():
            parts = [x.index, x.starts] if isinstance(x, Sparse) else [kernels.dense(x).numpy()]
            arrays = arrays or [allocate((len(data), part.shape[1]), part.dtype) for part in parts]
            for array, part in zip(arrays, parts, strict=True):
                array[rows] = part
            self.stored = replace(x, index=arrays[0], starts=arrays[1]) if isinstance(x, Sparse) else arrays[0]

    def take(self, rows: np.ndarray, random: np.random.Generator | None = None) -> Map:
        if self.stored is not None:
            return self.stored[rows] if isinstance(self.stored, Sparse) else torch.from_numpy(self.stored[rows])

        def compute(shard: slice) -> Map:
            samples = self.model.inputs.take(self.data, rows[shard])
            return self.model.batch_features(samples, BatchRandom(random, len(rows), shard) if random else None)

        return distributed.map_shards(compute, len(rows))

    @torch.no_grad()
    def error(self) -> float:
        model, rows = self.model, np.arange(len(self.data))
        guesses = [model.readout(self.take(rows[part])).argmax(1) for part in slices(len(rows), model.batch)]
        return float((torch.cat(guesses).numpy(force=True) != model.targets(self.data)).mean())


def train_softmax(model: Model, context: Context) -> None:
    """Train by SGD. Fixed features are far fewer than the readout's weights, so processes exchange those instead."""
    settings: Any = model.recipe.readout
    data, random, deep = context.data, context.random(model), model.recipe.backpropagates
    features = _Features(model, data, not (deep or model.recipe.input.crop or model.recipe.input.flip))
    sampler, steps = BatchSampler(len(data), settings.batch, random), settings.steps
    curve = Curve(
        model, steps, CURVE_POINTS, _Features(model, context.watched, not deep).error if context.watched else None
    )
    if deep:
        initialise_readout(model, context)

    def logits(rows: np.ndarray) -> torch.Tensor:
        if deep:
            x = train_mode(model, random)(model.inputs(model.inputs.take(data, rows), sampler.local))
        else:
            x = features.take(rows, random)
        return model.readout(_dropout(x, settings.dropout, random) if settings.dropout else x)

    layers = [weight for weight in model.network.parameters() if deep and weight.requires_grad]
    optimizer = torch.optim.SGD([*layers, free(model.readout), model.readout.bias], settings.rate)
    schedules: Any = {
        "constant": partial(lr_scheduler.ConstantLR, factor=1),
        "linear": partial(lr_scheduler.PolynomialLR, total_iters=steps),
        "thirds": partial(lr_scheduler.StepLR, step_size=math.ceil(steps / 3)),
    }
    schedule = schedules[settings.schedule](optimizer)
    description = "Backpropagating" if deep else "Fitting the readout"
    for _ in gradient_steps(model, context, description, steps, sampler, logits, [schedule], sharded=deep, curve=curve):
        pass


def _dropout(x: Map, p: float, random: np.random.Generator) -> Map:
    if isinstance(x, Sparse):
        return replace(kernels.cpu.thin(x, random.random(x.index.shape, np.float32) >= p), value=x.value / (1 - p))
    generator = torch.Generator((x := kernels.dense(x)).device).manual_seed(int(random.integers(2**63)))
    return x * torch.empty_like(x).uniform_(generator=generator).ge_(p).div_(1 - p)
