"""The order in which samples are seen."""

from typing import Any

import numpy as np
import torch

from plastica import ranks
from plastica.data import Dataset
from plastica.training.draws import Draws
from plastica.training.model import Model


class Shuffled:
    """Batches of indices without end. Every sample comes once before any comes again."""

    def __init__(self, samples: int, batch: int, random: np.random.Generator) -> None:
        self.samples, self.batch, self.random = samples, batch, random
        self.order = np.empty(0, np.int64)

    def __iter__(self) -> Shuffled:
        return self

    def __next__(self) -> np.ndarray:
        while len(self.order) < self.batch:
            self.order = np.concatenate([self.order, self.random.permutation(self.samples)])
        rows, self.order = self.order[: self.batch], self.order[self.batch :]
        return rows

    def state_dict(self) -> dict[str, Any]:
        return {"order": self.order, "random": self.random.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.order, self.random.bit_generator.state = state["order"].numpy(force=True), state["random"]


def mixed_batch(model: Model, sources: list[Dataset], rows: np.ndarray, random: np.random.Generator) -> torch.Tensor:
    """The network's input for this process's share of those `rows` of all `sources`, counted as if they were one."""
    starts, draws = np.cumsum([0, *map(len, sources)]), Draws(random, len(rows), ranks.share(len(rows)))
    rows = rows[starts.searchsorted(rows, "right").argsort(kind="stable")][draws.own]
    batches = [
        model.inputs.normalised(model.inputs.take(data, own - start))
        for data, start in zip(sources, starts, strict=False)
        if len(own := rows[(rows >= start) & (rows < start + len(data))])
    ]
    return model.inputs.varied(batches[0] if len(batches) == 1 else torch.cat(batches), draws)
