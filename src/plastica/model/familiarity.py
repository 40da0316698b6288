"""Tells samples that are unlike the training data from those that are like it."""

import numpy as np
import torch
from torch import Tensor, nn

from plastica.kernels.reference import widened
from plastica.readouts.ridge.solver import inverse_deviation

MAX_FEATURES = 256
"""It looks at so few features, evenly scattered, that it adds little to a run's size or to its time."""
GOLDEN = 0.6180339887
NEIGHBOURS, RADIUS_NEIGHBOURS = 3, 5
FALSE_ALARMS, DEVIATIONS = 0.025, 2.5
FALL = 8
"""Beyond the threshold, trust falls with this power of the novelty."""


def watched_features(features: int) -> Tensor:
    """Return the places of the features that novelty is measured on."""
    places = torch.arange(min(features, MAX_FEATURES), dtype=torch.float64)
    return (places if features <= MAX_FEATURES else places * GOLDEN % 1 * features).int()


class Familiarity(nn.Module):
    """Gives each sample's novelty, which is above 1 if it is unfamiliar.

    That is its distance to the nearest of some training samples, over their own distance to their neighbours, as in
    the local outlier factor (Breunig et al. 2000), and over a threshold. The threshold marks about `FALSE_ALARMS` of
    the training samples, each without its group; and in case they are few, it is `DEVIATIONS` above their usual value.
    """

    places: Tensor
    mean: Tensor
    scale: Tensor
    examples: Tensor
    radii: Tensor

    def __init__(self, features: int, examples: int) -> None:
        super().__init__()
        self.register_buffer("places", watched_features(features))
        for name, size in ("mean", len(self.places)), ("scale", len(self.places)), ("radii", examples):
            self.register_buffer(name, torch.zeros(size))
        self.register_buffer("examples", torch.zeros(examples, len(self.places), dtype=torch.float16))

    def forward(self, features: Tensor) -> Tensor:
        z = (_compressed(features.index_select(1, self.places)) - self.mean) * self.scale
        return self._novelty(self._distances(z))

    def fit(self, x: Tensor, groups: np.ndarray) -> None:
        """Fit to the `watched_features` of training samples, of which those in one of the `groups` are alike."""
        self.mean.copy_((x := _compressed(x)).mean(0))
        self.scale.copy_(inverse_deviation(x.var(0, correction=0), floor=0.1))
        self.examples.copy_((x - self.mean) * self.scale)
        alike = torch.from_numpy(groups[:, None] == groups)
        alike = alike if (~alike).sum(1).min() >= RADIUS_NEIGHBOURS else torch.eye(len(x), dtype=torch.bool)
        distances = self._distances(self.examples.float())
        distances.masked_fill_(alike, distances.max())
        radii = distances.topk(min(RADIUS_NEIGHBOURS, len(x)), largest=False).values.mean(1)
        self.radii.copy_(radii.clamp_min(0.1 * radii.mean() + 1e-6))
        logs = self._novelty(distances).clamp_min(1e-6).log().sort().values
        usual, upper = logs.quantile(logs.new_tensor([0.5, 0.84]))
        marked = max(1, int(FALSE_ALARMS * (len(logs) + 1)))
        self.radii *= torch.maximum(logs[-marked], usual + DEVIATIONS * (upper - usual)).clamp_min(0).exp()

    def _distances(self, z: Tensor) -> Tensor:
        # In float64, so that a sample's novelty is the same in any batch.
        z, examples = widened(z), widened(self.examples.float())
        return (
            (z.square().sum(1, keepdim=True) - 2 * z @ examples.T + examples.square().sum(1))
            .clamp_min(0)
            .sqrt()
            .float()
        )

    def _novelty(self, distances: Tensor) -> Tensor:
        nearest, places = distances.topk(min(NEIGHBOURS, len(self.radii)), largest=False)
        return (nearest / self.radii[places]).mean(1)


def _compressed(x: Tensor) -> Tensor:
    """Return the features' roots, with most of the sample's overall contrast taken out."""
    return x.sign() * x.abs().sqrt() / x.abs().mean(1, keepdim=True).clamp_min(1e-12) ** 0.375


def trust(novelty: Tensor) -> Tensor:
    """Return the share of a prediction that is kept: 1 for a familiar sample, and never so little as to change it."""
    return (novelty.clamp_min(1) ** -FALL).clamp_min(1e-3)
