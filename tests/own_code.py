"""A rule, layers and a constraint as a user would write them."""

import torch
import torch.nn.functional as F
from torch import nn

from plastica.constraints import Constraint
from plastica.nn import CompetitiveConv, rules


class Oja(rules.Rule):
    def activity(self, u):
        return u


class Prototypes(nn.Module):
    """Moves each filter towards the mean of the patches that it wins."""

    def __init__(self, channels, units):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(units, channels, 3, 3) / 3, requires_grad=False)
        self.register_buffer("seen", torch.tensor(0))

    def forward(self, x):
        return F.conv2d(x, self.weight).relu()

    def statistics(self, x):
        won = F.one_hot(self(x).argmax(1).flatten(), len(self.weight)).float()
        return {"sums": won.T @ F.unfold(x, 3).mT.flatten(0, 1), "counts": won.sum(0), "samples": len(x)}

    def step(self, statistics):
        means = (statistics["sums"] / statistics["counts"].clamp_min(1)[:, None]).view_as(self.weight)
        self.weight += 0.05 * (means - self.weight)
        self.seen += statistics["samples"]


class OwnLearn(CompetitiveConv):
    def learn(self, batch):
        super().learn(-batch)


class Halves(Constraint):
    def nearest(self, w):
        return (2 * w).round() / 2
