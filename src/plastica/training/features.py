"""The stage that learns features without labels."""

import math
from itertools import islice

import numpy as np
import torch

from plastica import distributed
from plastica.data import Dataset
from plastica.model import Model
from plastica.model.augmentation import crop_and_flip
from plastica.nn import Whitening
from plastica.nn.learners import freezes, learning_phases
from plastica.training.batches import BatchSampler
from plastica.training.context import Context

MAX_KEPT_VALUES = 2**26
"""Batches are used again in each phase, if they have no more values than this."""


def learn_features(model: Model, context: Context) -> None:
    """Train the network. One with a whitening takes only moments, so it counts as one step between checkpoints."""
    network, learning = model.network, model.recipe.learning
    sampler = BatchSampler(sum(map(len, context.sources)), learning.batch, context.random(model))
    batches = (_batch(model, context.sources, rows, sampler) for rows in sampler)
    phased = any(freezes(layer) for layer, *_ in learning_phases(network))
    samples_positions = any(hasattr(module, "learns_from_few_positions") for module in network.modules())
    steps, description = (1, None) if phased else (learning.steps, "Learning features")
    for _ in context.checkpoints.steps(steps, description, sampler):
        with distributed.single_process(samples_positions or sampler.batch < distributed.world_size()):
            if phased:
                distinct = None if samples_positions else math.ceil(sampler.samples / sampler.batch)
                values = max(learning.steps, Whitening.batches) * sampler.batch * math.prod(model.inputs.shape)
                network.fit(batches, distinct=distinct, keep=values <= MAX_KEPT_VALUES)
            else:
                network.learn(next(batches))


def continue_learning(model: Model, data: Dataset) -> None:
    """Take one pass over `data` with the last phase's layers. Earlier ones feed a frozen whitening."""
    model.inputs.check(data)
    layers = [layer for phase in learning_phases(model.network)[-1:] for layer in phase if not freezes(layer)]
    sampler = BatchSampler(len(data), model.recipe.learning.batch, np.random.default_rng(model.seed))
    for rows in islice(sampler, math.ceil(len(data) / sampler.batch)):
        model.network.step(model.network.statistics(_batch(model, [data], rows, sampler), layers))


def _batch(model: Model, sources: list[Dataset], rows: np.ndarray, sampler: BatchSampler) -> torch.Tensor:
    """Return the network's input for this process's shard of `rows`, which count all `sources` as one."""
    starts, local = np.cumsum([0, *map(len, sources)]), sampler.local
    rows = rows[starts.searchsorted(rows, "right").argsort(kind="stable")][local.shard]
    parts = [
        model.inputs.normalised(model.inputs.take(data, inside - start))
        for data, start in zip(sources, starts, strict=False)
        if len(inside := rows[(rows >= start) & (rows < start + len(data))])
    ]
    return crop_and_flip(parts[0] if len(parts) == 1 else torch.cat(parts), model.recipe.input, local)
