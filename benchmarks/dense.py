"""The papers' networks in competent dense float32 PyTorch: channels last, conv2d, argmax and index_add_.

It does no needless work: one convolution serves both searches, and the last layer is neither activated nor pooled
while learning.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F

from plastica.nn import Branches, CompetitiveConv, MaxPool, WinnerTakesAll


@dataclass
class Branch:
    weight: torch.Tensor
    bias: torch.Tensor
    stride: int
    padding: int
    margin: int
    activated: bool
    rate: float
    conscience_step: float

    def view(self, x):
        return x[..., self.margin : -self.margin, self.margin : -self.margin] if self.margin else x

    def responses(self, x):
        return F.conv2d(self.view(x), self.weight, None, self.stride, self.padding).permute(0, 2, 3, 1)

    def activate(self, u):
        if self.activated:
            won = u.max(-1, keepdim=True).indices
            u = u.zero_().scatter_(-1, won, 1.0)
        return u.permute(0, 3, 1, 2)

    def learn(self, x, scores):
        units, _, size, _ = self.weight.shape
        won = scores.max(-1).indices.flatten()
        padded = self.view(x).permute(0, 2, 3, 1)
        if self.padding:
            padded = F.pad(padded, [0, 0] + [self.padding] * 4)
        patches = padded.unfold(1, size, self.stride).unfold(2, size, self.stride).permute(0, 1, 2, 4, 5, 3)
        rows = self.weight.permute(0, 2, 3, 1).view(units, -1)
        # A few samples at a time, so that the unfolded patches stay in a processor's cache.
        samples = max(1, 2**20 // patches[0].numel()) if x.is_cpu else len(x)
        for part, winners in zip(patches.split(samples), won.view(len(x), -1).split(samples), strict=True):
            rows.index_add_(0, winners.flatten(), part.reshape(-1, rows.shape[1]).float(), alpha=self.rate)
        rows /= rows.norm(dim=1, keepdim=True)
        counts = won.new_zeros(units).index_add_(0, won, torch.ones_like(won))
        self.bias += self.conscience_step * (1 / units - counts / len(won))


def _branch(modules, margin=0):
    conv = modules[0]
    activated = len(modules) > 1 and isinstance(modules[1], WinnerTakesAll)
    weight = conv.weight.detach().clone(memory_format=torch.channels_last)
    step = conv.conscience.rate * conv.conscience.strength
    return Branch(
        weight, conv.bias.clone(), conv.window.stride[0], conv.window.padding[0], margin, activated, conv.rate, step
    )


class DenseNetwork:
    """A copy of a paper recipe's network."""

    def __init__(self, network):
        self.layers, self.pools = [], []
        for place, module in enumerate(network):
            if isinstance(module, CompetitiveConv):
                self.layers.append([_branch(network[place:])])
            elif isinstance(module, Branches):
                self.layers.append(
                    [_branch(b, margins[0]) for b, margins in zip(module, module.margins(2), strict=True)]
                )
            elif isinstance(module, MaxPool):
                self.pools.append((module.kernel_size, module.stride))

    def _pool(self, depth, maps):
        pooled = [F.max_pool2d(y, *self.pools[depth], ceil_mode=True) for y in maps]
        return pooled[0] if len(pooled) == 1 else torch.cat(pooled, 1)

    def __call__(self, x):
        x = x.contiguous(memory_format=torch.channels_last)
        for depth, layer in enumerate(self.layers):
            x = self._pool(depth, (branch.activate(branch.responses(x)) for branch in layer))
        return x.flatten(1)

    def learn(self, x):
        x = x.contiguous(memory_format=torch.channels_last)
        for depth, layer in enumerate(self.layers[:-1]):
            maps = []
            for branch in layer:
                u = branch.responses(x)
                branch.learn(x, u + branch.bias)
                maps.append(branch.activate(u))
            x = self._pool(depth, maps)
        for branch in self.layers[-1]:
            branch.learn(x, branch.responses(x).add_(branch.bias))
