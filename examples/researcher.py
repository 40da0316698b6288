"""Competitive layers as torch modules: competition alone, then blended with gradients that pass through the winners."""

import torch
from sklearn.datasets import load_digits
from torch import nn

from plastica.nn import CompetitiveConv, MaxPool, Network, WinnerTakesAll

torch.manual_seed(0)
digits = load_digits()
X, y = torch.tensor(digits.images[:, None] / 16 - 0.3).float(), torch.tensor(digits.target)
batches = torch.randint(1400, (300, 64))

net = Network(
    CompetitiveConv(1, 32, 3, rate=1e-3, conscience="adaptive"),
    WinnerTakesAll(),
    MaxPool(2, 1),
    CompetitiveConv(32, 64, 2, rate=1e-3, conscience="adaptive"),
    WinnerTakesAll(),
    MaxPool(2, 1),
    nn.Flatten(),
)
head = nn.Linear(net(X[:1]).shape[1], 10)


def train(name, parameters, competing=False):
    optimiser = torch.optim.Adam(parameters, 1e-3)
    for rows in batches:
        nn.functional.cross_entropy(head(net(X[rows])), y[rows]).backward()
        optimiser.step()
        optimiser.zero_grad()
        if competing:
            net.learn(X[rows])
    print(f"{name}: {(head(net(X[1400:])).argmax(1) == y[1400:]).float().mean():.1%}")


net.fit(X[rows] for rows in batches)  # no labels, and no gradients
train("a readout on competitive features", head.parameters())

net.requires_grad_()
train("both kinds of learning in every step", [*net.parameters(), *head.parameters()], competing=True)
