"""The order in which samples are seen."""

from collections.abc import Iterator

import numpy as np
import torch

from plastica.data import Dataset
from plastica.training.model import Model


def shuffled(samples: int, batch: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Batches of indices without end. Every sample comes once before any comes again."""
    order = np.empty(0, np.int64)
    while True:
        while len(order) < batch:
            order = np.concatenate([order, random.permutation(samples)])
        yield order[:batch]
        order = order[batch:]


def mixed_batches(model: Model, sources: list[Dataset], random: np.random.Generator) -> Iterator[torch.Tensor]:
    """The network's input without end, drawn from all `sources` as if they were one."""
    starts = np.cumsum([0, *map(len, sources)])
    for rows in shuffled(starts[-1], model.recipe.learning.batch, random):
        parts = [
            (data, rows[(rows >= start) & (rows < start + len(data))] - start)
            for data, start in zip(sources, starts, strict=False)
        ]
        batches = [model.inputs(data.samples[own], random) for data, own in parts if len(own)]
        yield batches[0] if len(batches) == 1 else torch.cat(batches)
