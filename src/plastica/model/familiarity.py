"""Tells samples that are unlike the training data from those that are like it."""

import numpy as np
import torch
from torch import Tensor, nn

from plastica.readouts.ridge.solver import inverse_deviation

MAX_FEATURES, AXES = 1024, 16
"""It looks at so few features, evenly scattered, that it adds little to a run's size or to its time."""
GOLDEN = 0.6180339887
FOLDS, FALSE_ALARMS, DEVIATIONS = 5, 0.015, 2.5
FALL = 4
"""Beyond the threshold, trust falls with this power of the novelty."""


class Familiarity(nn.Module):
    """Gives each sample's novelty: its squared Mahalanobis distance from the training data, over a threshold.

    The covariance is a few principal axes and even noise. The threshold is set on held-out samples, to mark about
    `FALSE_ALARMS` of them, and at least `DEVIATIONS` above their usual log distance, in case they are few.
    """

    places: Tensor
    mean: Tensor
    scale: Tensor
    axes: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        places = torch.arange(size := min(features, MAX_FEATURES), dtype=torch.float64)
        self.register_buffer("places", (places if size == features else places * GOLDEN % 1 * features).int())
        for name, shape in ("mean", [size]), ("scale", [size]), ("axes", [size, AXES]):
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, features: Tensor) -> Tensor:
        """Return the novelty, which is above 1 for an unfamiliar sample."""
        return self._distances(features.index_select(1, self.places))

    def fit(self, x: Tensor, groups: np.ndarray) -> None:
        """Fit to the features at `places` of some training samples. Each of the `groups` is held out whole."""
        folds, distances = torch.from_numpy(np.unique(groups, return_inverse=True)[1] % FOLDS), []
        for fold in folds.unique() if folds.any() else ():
            self._fit(x[folds != fold])
            distances.append(self._distances(x[folds == fold]))
        self._fit(x)
        logs = torch.cat(distances or [self._distances(x)]).clamp_min(1e-6).log().sort().values
        usual, upper = logs.quantile(logs.new_tensor([0.5, 0.84]))
        marked = max(1, int(FALSE_ALARMS * (len(logs) + 1)))
        self.scale /= (torch.maximum(logs[-marked] + 1e-3, usual + DEVIATIONS * (upper - usual)) / 2).exp()

    def _fit(self, x: Tensor) -> None:
        self.mean.copy_(x.mean(0))
        self.scale.copy_(inverse_deviation(x.var(0, correction=0), floor=0.1))
        z = (x - self.mean) * self.scale
        variances, mixes = torch.linalg.eigh(z @ z.T)
        count = min(AXES, len(x) // 4, x.shape[1] // 2)
        leading, noise = variances.flip(0)[:count].clamp_min(1e-6), variances.flip(0)[count:].sum() / x.shape[1]
        self.axes.zero_()[:, :count] = (
            z.T @ mixes.flip(1)[:, :count] * ((1 - noise / leading).clamp(0, 0.999) / leading).sqrt()
        )

    def _distances(self, x: Tensor) -> Tensor:
        z = (x - self.mean) * self.scale
        return z.square().sum(1) - (z @ self.axes).square().sum(1)


def trust(novelty: Tensor) -> Tensor:
    """Return the share of a prediction that is kept: 1 for a familiar sample, and never so little as to change it."""
    return (novelty.clamp_min(1) ** -FALL).clamp_min(1e-3)
