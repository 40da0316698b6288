"""Turns scores into logits whose softmax is as sure as it is right."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from plastica.kernels.reference import widened


def sharpness(scores: Tensor, labels: Tensor, weights: Tensor) -> float:
    """The factor on held-out `scores` that minimises the cross-entropy.

    As in Platt scaling, one sample's worth of doubt is spread over the classes, so that a few samples that are all
    right do not make every answer certain. The loss is convex, so its slope is bisected.
    """
    scores, shares = widened(scores.nan_to_num(0, 0, 0)), widened(weights / weights.sum())
    doubt = 1 / (len(labels) + 2)
    wanted = (1 - doubt) * scores.gather(1, labels[:, None])[:, 0] + doubt * scores.mean(1)
    return _root(lambda factor: shares @ ((torch.softmax(factor * scores, 1) * scores).sum(1) - wanted))


def brier_scores(scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Each sample's weighted squared error in calibrated probability. It compares scores of any scale."""
    chances = torch.softmax(sharpness(scores, labels, weights) * scores.nan_to_num(0, 0, 0), 1)
    return (chances - F.one_hot(labels, scores.shape[1])).square().sum(1) * weights


def platt(scores: Tensor, present: Tensor) -> tuple[float, Tensor]:
    """For labels that are each present or absent: one factor on the held-out `scores`, and an offset for each label."""
    scores, present = widened(scores.nan_to_num(0, 0, 0)), widened(present)
    rate, centre = (present.sum(0) + 0.5) / (len(present) + 1), scores.mean(0)
    doubt = 1 / (len(present) + 2)
    wanted = (1 - doubt) * present + doubt * rate

    def offsets(factor: float) -> Tensor:
        """Those that give each label its rate."""
        low, high = -factor * scores.amax(0) - 30, -factor * scores.amin(0) + 30
        for _ in range(30):
            too_high = torch.sigmoid(factor * scores + (middle := (low + high) / 2)).mean(0) > wanted.mean(0)
            low, high = torch.where(too_high, low, middle), torch.where(too_high, middle, high)
        return middle

    factor = _root(
        lambda factor: ((torch.sigmoid(factor * scores + offsets(factor)) - wanted) * (scores - centre)).sum()
    )
    return factor, offsets(factor).float()


def _root(slope: Callable[[float], Tensor]) -> float:
    low, high = 0.1, 1e4
    for _ in range(20):
        factor = (low * high) ** 0.5
        low, high = (low, factor) if slope(factor) > 0 else (factor, high)
    return factor
