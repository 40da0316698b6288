"""Random numbers for the samples of a batch."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Draws:
    """They are drawn for all `count` samples and given for the `own` ones, so that no sample's depend on how the batch
    is shared among processes."""

    random: np.random.Generator
    count: int
    own: slice = field(default_factory=lambda: slice(None))

    def uniform(self, *shape: int) -> np.ndarray:
        """(samples, *shape), from 0 to 1."""
        return self.random.random((self.count, *shape))[self.own]

    def normal(self, *shape: int) -> np.ndarray:
        return self.random.standard_normal((self.count, *shape))[self.own]
