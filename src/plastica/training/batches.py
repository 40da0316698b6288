"""The order in which samples are seen."""

from typing import Any

import numpy as np
import torch

from plastica.data import Dataset
from plastica.training.model import Model


class Shuffled:
    """Batches of indices without end. Every sample comes once before any comes again."""

    def __init__(self, samples: int, batch: int, random: np.random.Generator) -> None:
        self.samples, self.batch, self.random = samples, batch, random
        self.order = np.empty(0, np.int64)

    def __iter__(self) -> "Shuffled":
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
    """The network's input for those `rows` of all `sources`, counted as if they were one."""
    batches = []
    for data in sources:
        if len(own := rows[(rows >= 0) & (rows < len(data))]):
            batches.append(model.inputs(data.samples[own], random))
        rows = rows - len(data)
    return batches[0] if len(batches) == 1 else torch.cat(batches)
