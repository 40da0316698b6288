"""Keeps a small data set's features, so that the stages of a fit and its report compute them once."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from plastica.kernels import Map, dense

MAX_VALUES = 2**26


class FeatureCache(dict[int, Sequence[Tensor]]):
    """Each sample's views, by its digest."""

    def missing(self, digests: np.ndarray, views: int) -> np.ndarray:
        """Return a mask of the samples that have fewer than that many views here."""
        return np.array([len(self.get(digest, ())) < views for digest in digests.tolist()], bool)

    def store(self, digests: np.ndarray, views: Iterable[Map]) -> None:
        self.update(zip(digests.tolist(), zip(*map(dense, views), strict=True), strict=True))

    def batch(self, digests: np.ndarray, views: int) -> list[Map]:
        """Return copies of those samples' first `views`."""
        return [torch.stack([self[digest][view] for digest in digests.tolist()]) for view in range(views)]
