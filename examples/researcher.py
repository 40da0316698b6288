"""A learning rule and a layer of your own: in a network, under a constraint, in an estimator, and in a saved run.

Under `torchrun --nproc-per-node 2 researcher.py`, the processes share each batch and learn the same weights.
"""

import tempfile

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn

import plastica
from plastica import constraints, distributed
from plastica.nn import CompetitiveConv, MaxPool, Network, Rectify, rules


class TopThree(rules.Rule):
    """The three strongest units learn: Δw = y (z − u w), with y = 1 for those."""

    def activity(self, u):
        return (u >= u.topk(3).values[..., -1:]).float()


class KMeans(nn.Module):
    """Each filter moves towards the mean of the 2×2 patches that it wins."""

    def __init__(self, channels, units):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(units, channels, 2, 2) / 10, requires_grad=False)

    def forward(self, x):
        u = F.conv2d(x, self.weight)
        return (u - u.mean(1, keepdim=True)).relu()

    def statistics(self, x):
        won = F.one_hot(self(x).argmax(1).flatten(), len(self.weight)).float()
        return won.T @ F.unfold(x, 2).mT.flatten(0, 1), won.sum(0)

    def step(self, statistics):
        sums, counts = statistics
        means = F.normalize(sums).view_as(self.weight)
        self.weight += 0.1 * (counts > 0).view(-1, 1, 1, 1) * (means - self.weight)


def make():
    torch.manual_seed(0)
    first = CompetitiveConv(1, 16, 3, rule=TopThree(), rate=0.05)
    return Network(first, Rectify(), KMeans(32, 64), MaxPool(2), steps=50)


digits = load_digits()
X, y = torch.tensor(digits.images[:, None] / 16 - 0.3).float(), digits.target

with distributed.process_group(cuda=False):
    net = plastica.constrain(make(), constraints.Ternary())
    net.fit(batch[distributed.shard(len(batch))] for batch in X[:1400].split(28))  # no labels, and no gradients
    print("every weight is ternary:", bool(constraints.check(net)))

with tempfile.TemporaryDirectory() as run:
    plastica.CompetitiveClassifier(make()).fit(X[:1400], y[:1400]).save(run)
    print(f"with a ridge readout, saved and loaded: {plastica.load(run).score(X[1400:], y[1400:]):.1%}")
