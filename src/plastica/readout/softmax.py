"""Trains a readout by stochastic gradient descent on the mean cross-entropy."""

import numpy as np
import torch
from torch import Tensor

from plastica import kernels
from plastica.constraints.layers import constrained_weights, free
from plastica.kernels import Map, Sparse
from plastica.readout.linear import LinearReadout


def descend(
    readout: LinearReadout, features: Map, labels: Tensor, rate: float, dropout: float, random: np.random.Generator
) -> Tensor:
    """One step, which drops a `dropout` share of the features. Returns the logits from before the step.

    Features that require a gradient pass it on, or keep it in their `.grad`.
    """
    backend, gain = kernels.backend(features), 1 / (1 - dropout)
    kept = _drop(features, dropout, random) if dropout else features
    with torch.no_grad():
        logits = gain * backend.linear(kept, readout.weight) + readout.bias
        slope = logits.softmax(1).scatter_add_(1, labels[:, None], -torch.ones_like(logits)) / len(labels)
    if isinstance(kept, Tensor) and kept.requires_grad:
        kept.backward(gain * slope @ readout.weight.T)
    with torch.no_grad():
        constrained, weight = constrained_weights(readout).get("weight"), readout.weight
        change = torch.zeros_like(weight) if constrained else weight
        backend.linear_update(change, kept, -rate * gain * slope)
        if constrained:
            theta = free(readout)
            theta.add_(constrained.pull_back(change, theta, weight))
        readout.bias.sub_(slope.sum(0), alpha=rate)
    return logits


def _drop(features: Map, share: float, random: np.random.Generator) -> Map:
    if isinstance(features, Sparse):
        return kernels.cpu.thin(features, random.random(features.index.shape, np.float32) >= share)
    features = kernels.dense(features)
    generator = torch.Generator(features.device).manual_seed(int(random.integers(2**63)))
    return features * torch.empty_like(features).uniform_(generator=generator).ge_(share)
