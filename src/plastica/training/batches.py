"""The order in which samples are seen."""

from collections.abc import Iterator

import numpy as np


def shuffled(samples: int, batch: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Batches of indices without end. Every sample comes once before any comes again."""
    order = np.empty(0, np.int64)
    while True:
        while len(order) < batch:
            order = np.concatenate([order, random.permutation(samples)])
        yield order[:batch]
        order = order[batch:]
