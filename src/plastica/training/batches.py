"""The order in which samples are seen."""

from typing import Any

import numpy as np

from plastica import distributed
from plastica.model.augmentation import BatchRandom


class BatchSampler:
    """Yields batches of indices without end. Every sample comes once before any comes again."""

    def __init__(self, samples: int, batch: int, random: np.random.Generator) -> None:
        self.samples, self.batch, self.random = samples, batch, random
        self.order = np.empty(0, np.int64)

    def __iter__(self) -> BatchSampler:
        return self

    def __next__(self) -> np.ndarray:
        while len(self.order) < self.batch:
            self.order = np.concatenate([self.order, self.random.permutation(self.samples)])
        rows, self.order = self.order[: self.batch], self.order[self.batch :]
        return rows

    @property
    def local(self) -> BatchRandom:
        """This process's shard of a batch, and the random numbers for it."""
        return BatchRandom(self.random, self.batch, distributed.shard(self.batch))

    def state_dict(self) -> dict[str, Any]:
        return {"order": self.order, "random": self.random.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.order, self.random.bit_generator.state = state["order"].numpy(force=True), state["random"]
