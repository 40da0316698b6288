"""Turns scores into logits whose softmax is as sure as it is right."""

import torch
import torch.nn.functional as F
from torch import Tensor


def sharpness(scores: Tensor, labels: Tensor, weights: Tensor) -> float:
    """The factor on held-out `scores` that minimises the cross-entropy.

    As in Platt scaling, one sample's worth of doubt is spread over the classes, so that a few samples that are all
    right do not make every answer certain. The loss is convex, so its slope is bisected.
    """
    scores, shares = scores.nan_to_num(0, 0, 0).double(), (weights / weights.sum()).double()
    doubt = 1 / (len(labels) + 2)
    wanted = (1 - doubt) * scores.gather(1, labels[:, None])[:, 0] + doubt * scores.mean(1)
    low, high = 0.1, 1e4
    for _ in range(20):
        factor = (low * high) ** 0.5
        slope = shares @ ((torch.softmax(factor * scores, 1) * scores).sum(1) - wanted)
        low, high = (low, factor) if slope > 0 else (factor, high)
    return factor


def brier_scores(scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Each sample's weighted squared error in calibrated probability. It compares scores of any scale."""
    chances = torch.softmax(sharpness(scores, labels, weights) * scores.nan_to_num(0, 0, 0), 1)
    return (chances - F.one_hot(labels, scores.shape[1])).square().sum(1) * weights
