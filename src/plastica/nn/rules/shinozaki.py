"""Winner-takes-all learning with a conscience (Shinozaki 2019), on the sparse kernels."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from plastica import kernels
from plastica.constraints.layers import free
from plastica.kernels import Map
from plastica.nn.rules.base import Rule

if TYPE_CHECKING:
    from plastica.nn.competitive import CompetitiveConv

MAX_SEPARATE_GROUPS = 15
"""More groups than this learn together, since a kernel call for each would cost more than its work."""


@dataclass(frozen=True)
class Wins:
    """What a batch teaches a layer. Batches add up, with `+`.

    A processor adds in float64, so that once rounded, the sums are the same however the batch was split. Otherwise
    the last bit would soon change a winner, and that the whole run.
    """

    sums: list[Any]
    """For each group, or for all, the sum of the patches that each unit won; it may be compact, and has `to_dense`."""
    counts: Tensor
    """(groups, units in a group): the patches that each unit won."""
    energy: Tensor
    """(groups, 1): the sum of the patches' squared lengths, as estimated from the input's mean square."""

    def __add__(self, other: Wins) -> Wins:
        sums = [a.to_dense() + b.to_dense() for a, b in zip(self.sums, other.sums, strict=True)]
        return Wins(sums, self.counts + other.counts, self.energy + other.energy)


@dataclass(frozen=True)
class Shinozaki(Rule):
    """The winner moves towards its patches, and keeps unit norm (Shinozaki 2019). It is the default, and the fastest.

    The unit with the largest u_k + b_k wins the patch z, where b is the layer's conscience and ties go to the lowest
    index. Each unit then moves to w_k ← normalise(w_k + rate · Σ z), summed over the patches that it won.

    Examples
    --------
    >>> layer = CompetitiveConv1d(2, 1, 1, rule=rules.Shinozaki(), rate=1e9)
    >>> layer.learn(torch.tensor([[[3.0], [4.0]]]))
    >>> layer.filters.flatten()
    tensor([0.6000, 0.8000])
    """

    def statistics(self, layer: CompetitiveConv, x: Map) -> Any:
        return self.compete(layer, x, learn=True, activate=False)[0]

    def step(self, layer: CompetitiveConv, wins: Wins, rate: float) -> None:
        patches = wins.counts.sum(1, keepdim=True)
        share, length = (wins.counts / patches).to(layer.share), (wins.energy.to(layer.share) / patches).sqrt()
        scale = patches * length / share.shape[1] if layer.relative else torch.ones_like(length)
        scale = torch.where(scale > 0, scale, 1)
        if len(wins.sums) < layer.groups:
            sums = (wins.sums[0].unflatten(0, (layer.groups, -1)).flatten(1) / scale).view(wins.sums[0].shape)
            kernels.reference.move(free(layer), sums, wins.counts.flatten(), rate)
        else:
            for group, (weight, sums) in enumerate(zip(free(layer).chunk(layer.groups), wins.sums, strict=True)):
                backend = kernels.backend(weight) if isinstance(sums, Tensor) else kernels.cpu
                backend.move(weight, sums, wins.counts[group], rate / scale[group, 0])
        layer.conscience.step(layer.bias.view_as(share), share, length)

    @staticmethod
    def compete(layer: CompetitiveConv, x: Map, learn: bool, activate: bool) -> tuple[Wins | None, Map]:
        """Search once, and return the statistics if asked to `learn`, and the winners' map if to `activate`."""
        window, backend = layer.window, kernels.backend(x)
        if learn and layer.groups > MAX_SEPARATE_GROUPS and isinstance(x, Tensor) and not layer.signed:
            total, wins, squares = kernels.reference.grouped_sums(x, layer.filters, window, layer.bias, layer.groups)
            return Wins([total], wins, squares[:, None]), Shinozaki.compete(layer, x, False, True)[1] if activate else x
        maps, sums, counts, energy = [], [], [], []
        for part, weight, bias in layer._by_group(x):
            bias = torch.cat([bias, bias]) if layer.signed else bias
            won = backend.winners(
                part, weight, window, torch.stack([torch.zeros_like(bias)] * activate + [bias] * learn)
            )
            maps.append(backend.one_hot(won[0], weight) if activate else x)
            if learn:
                total = backend.patch_sums(part, won[-1], window, len(bias))
                sums.append(torch.sub(*total.to_dense().chunk(2)) if layer.signed else total)
                counts.append(backend.count_wins(won[-1], len(bias)).view(-1, len(weight)).sum(0))
                taps_per_cell = math.prod(window.size) * math.prod(won.shape[2:]) / math.prod(x.shape[2:])
                energy.append(backend.energy(part) * taps_per_cell)
        winners = backend.concatenate(maps) if activate and len(maps) > 1 else maps[0]
        return Wins(sums, torch.stack(counts), torch.stack(energy)[:, None]) if learn else None, winners
