"""A small CNN trained by backpropagation against the clock: the baseline for the self-sizing recipes.

Six convolutions with batch normalisation, Nesterov momentum on a one-cycle schedule, label smoothing, shifts and
cutout, and mirror images in training and testing where they apply.
"""

import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from plastica.training.batches import BatchSampler

BATCH, RATE, WIDTH = 128, 0.25, 32


def _network(channels, classes):
    def block(inputs, outputs, pool=False):
        pooling = [nn.MaxPool2d(2)] * pool
        return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), *pooling, nn.BatchNorm2d(outputs), nn.ReLU(True)]

    a, b, c = WIDTH, 2 * WIDTH, 4 * WIDTH
    layers = block(channels, a, True) + block(a, a) + block(a, b, True) + block(b, b) + block(b, c, True) + block(c, c)
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(c, classes))
    return network.to(memory_format=torch.channels_last)


def _augmented(x, mirror, cutout, random):
    """Each eighth of the batch gets its own shift, flip and hole."""
    height, width = x.shape[2:]
    reach, parts = max(1, height // 14), []
    for part in F.pad(x, (reach,) * 4, mode="reflect").chunk(8):
        top, left = random.integers(2 * reach + 1, size=2)
        part = part[..., top : top + height, left : left + width]
        if cutout:
            top, left = random.integers(height), random.integers(width)
            part[..., max(0, top - cutout) : top + cutout, max(0, left - cutout) : left + cutout] = 0
        parts.append(part.flip(3) if mirror and random.random() < 0.5 else part)
    return torch.cat(parts).contiguous(memory_format=torch.channels_last)


def train(pictures, labels, seconds, mirror, seed):
    """Returns a function from pictures to labels."""
    torch.manual_seed(seed)
    random, started = np.random.default_rng(seed), time.perf_counter()
    mean, deviation = pictures[::10].mean(), pictures[::10].std()

    def normalised(batch):
        return torch.from_numpy((batch.astype(np.float32) - np.float32(mean)) / np.float32(deviation))

    classes, targets = np.unique(labels, return_inverse=True)
    network, batch = _network(pictures.shape[1], len(classes)), min(BATCH, len(labels) // 2)
    # Few labels are seen hundreds of times, and need the stronger regularisation.
    few = len(labels) < 10_000
    optimiser = torch.optim.SGD(network.parameters(), 0, 0.9, weight_decay=2e-3 if few else 5e-4, nesterov=True)
    for rows in BatchSampler(len(labels), batch, random):
        if (spent := (time.perf_counter() - started) / seconds) >= 1:
            break
        optimiser.param_groups[0]["lr"] = RATE * batch / BATCH * min(spent / 0.2, (1 - spent) / 0.8)
        x = _augmented(normalised(pictures[rows]), mirror, pictures.shape[2] // 5 * few, random)
        optimiser.zero_grad()
        F.cross_entropy(network(x), torch.from_numpy(targets[rows]), label_smoothing=0.1).backward()
        optimiser.step()
    network.eval()

    @torch.no_grad()
    def predict(test):
        batches = normalised(test).contiguous(memory_format=torch.channels_last).split(200)
        return classes[torch.cat([network(x) + (network(x.flip(3)) if mirror else 0) for x in batches]).argmax(1)]

    return predict
