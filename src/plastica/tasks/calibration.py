"""Temperature and Platt scaling, which turn held-out scores into calibrated probabilities."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from plastica.kernels.reference import widened


def inverse_temperature(scores: Tensor, labels: Tensor, weights: Tensor) -> float:
    """Return the factor on held-out `scores` that minimises the cross-entropy.

    As in Platt scaling, the labels are smoothed by one sample's worth, so that a few samples that are all right do not
    make every prediction certain. The loss is convex, so its slope is bisected.
    """
    scores, shares = widened(scores.nan_to_num(0, 0, 0)), widened(weights / weights.sum())
    smoothing = 1 / (len(labels) + 2)
    target = (1 - smoothing) * scores.gather(1, labels[:, None])[:, 0] + smoothing * scores.mean(1)
    return _root(lambda factor: shares @ ((torch.softmax(factor * scores, 1) * scores).sum(1) - target))


def brier_scores(scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Return each sample's weighted squared error in calibrated probability, for scores of any scale."""
    probabilities = torch.softmax(inverse_temperature(scores, labels, weights) * scores.nan_to_num(0, 0, 0), 1)
    return (probabilities - F.one_hot(labels, scores.shape[1])).square().sum(1) * weights


def platt(scores: Tensor, present: Tensor) -> tuple[float, Tensor]:
    """Return one factor on the held-out `scores` and an offset for each label, which is present or absent."""
    scores, present = widened(scores.nan_to_num(0, 0, 0)), widened(present)
    rate, centre = (present.sum(0) + 0.5) / (len(present) + 1), scores.mean(0)
    smoothing = 1 / (len(present) + 2)
    target = (1 - smoothing) * present + smoothing * rate

    def offsets(factor: float) -> Tensor:
        """Return the offsets that give each label its rate."""
        low, high = -factor * scores.amax(0) - 30, -factor * scores.amin(0) + 30
        for _ in range(30):
            too_high = torch.sigmoid(factor * scores + (middle := (low + high) / 2)).mean(0) > target.mean(0)
            low, high = torch.where(too_high, low, middle), torch.where(too_high, middle, high)
        return middle

    factor = _root(
        lambda factor: ((torch.sigmoid(factor * scores + offsets(factor)) - target) * (scores - centre)).sum()
    )
    return factor, offsets(factor).float()


def _root(slope: Callable[[float], Tensor]) -> float:
    low, high = 0.1, 1e4
    for _ in range(20):
        factor = (low * high) ** 0.5
        low, high = (low, factor) if slope(factor) > 0 else (factor, high)
    return factor
