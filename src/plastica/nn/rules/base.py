"""The form that local rules share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from plastica import kernels
from plastica.constraints.layers import free
from plastica.kernels import Map

if TYPE_CHECKING:
    from plastica.nn.competitive import CompetitiveConv


@dataclass(frozen=True)
class Changes:
    """What a batch teaches a layer, for each group of units. Batches add up, with `+`."""

    total: Tensor
    """(groups, units, inputs): Σ Δw."""
    activity: Tensor
    """(groups, units): Σ |y|."""
    counts: Tensor
    """(groups, units): the patches to which each unit responded most."""
    energy: Tensor
    """(groups, 1): Σ ‖z‖²."""

    def __add__(self, other: Changes) -> Changes:
        return Changes(*map(torch.add, vars(self).values(), vars(other).values(), strict=False))


@dataclass(frozen=True)
class Rule:
    """The base class of learning rules: Δw_k = y_k (z − u_k w_k), for a patch z with the responses u.

    A subclass needs only `activity`, for y. It may also override `decay`, `step_size`, `synapses` and `initial`.

    Examples
    --------
    >>> class Oja(rules.Rule):
    ...     def activity(self, u):
    ...         return u
    >>> layer = CompetitiveConv1d(2, 1, 1, rule=Oja(), rate=0.1)
    >>> for _ in range(50):
    ...     layer.learn(torch.tensor([[[2.0], [0.0]]]))
    >>> layer.weight.abs().round().flatten()
    tensor([1., 0.])
    """

    def activity(self, u: Tensor) -> Tensor:
        """Return y, how much each unit learns from each patch. The last axis runs over one group's units."""
        raise NotImplementedError

    def decay(self, y: Tensor, u: Tensor, w: Tensor) -> Tensor:
        """Return the term that bounds the weights, summed over the patches: (groups, units, inputs), like `w`."""
        return (y * u).sum(1)[..., None] * w

    def step_size(self, change: Tensor, w: Tensor, patches: Tensor) -> Tensor:
        """Return the factor on the summed `change`, beside the rate."""
        return 1 / patches

    def relative_step_size(self, sums: Changes, patches: Tensor) -> Tensor:
        """Return the factor for a `relative` rate, at which 1 moves a unit about as far as its own length."""
        activity = sums.activity.maximum(sums.activity.mean(1, keepdim=True))[..., None]
        return 1 / (activity * (sums.energy[..., None] / patches).sqrt()).clamp_min(1e-30)

    def synapses(self, w: Tensor) -> Tensor:
        """Return what the input is multiplied by."""
        return w

    def initial(self, w: Tensor) -> Tensor:
        """Return the first weights, from random ones of unit norm."""
        return w

    def statistics(self, layer: CompetitiveConv, x: Map) -> Any:
        """Return the sums of the rule over the patches of a batch."""
        w, filters = (each.reshape(layer.groups, -1, each[0].numel()) for each in (layer.weight, layer.filters))
        z = (
            kernels.reference.patches(kernels.dense(x), layer.window)
            .reshape(-1, layer.groups, w.shape[2])
            .transpose(0, 1)
        )
        u = z @ filters.mT
        strength = u.abs() if layer.signed else u
        y = self.activity(strength) * u.sign() if layer.signed else self.activity(u)
        winners = strength.max(2).indices
        counts = winners.new_zeros(w.shape[:2]).scatter_add_(1, winners, torch.ones_like(winners))
        return Changes(y.mT @ z - self.decay(y, u, w), y.abs().sum(1), counts, z.square().sum((1, 2))[:, None])

    def step(self, layer: CompetitiveConv, sums: Any, rate: float) -> None:
        """Add the summed change to the layer's weights."""
        w, patches = free(layer).reshape(sums.total.shape), sums.counts.sum(1)[:, None, None]
        size = self.relative_step_size(sums, patches) if layer.relative else self.step_size(sums.total, w, patches)
        free(layer).add_((size * sums.total).view(layer.weight.shape), alpha=rate)


def largest_change(change: Tensor) -> Tensor:
    """Return the largest magnitude in each group's change: (groups, 1, 1)."""
    return change.abs().amax((1, 2), keepdim=True).clamp_min(1e-30)
