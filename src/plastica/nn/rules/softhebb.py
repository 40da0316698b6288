"""SoftHebb (Journé, Garcia Rodriguez, Guo and Moraitis 2023)."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from plastica.nn.rules.base import Rule, largest_change


@dataclass(frozen=True)
class SoftHebb(Rule):
    """Soft winner-takes-all, Hebbian for the winner and anti-Hebbian for the rest (Journé et al. 2023).

    y = ± softmax(β u), with + for the largest u alone. A step is scaled to its largest entry, and for each unit by
    √|‖w‖ − 1|, so that a unit stops learning as it reaches the unit sphere.

    Parameters
    ----------
    inverse_temperature : float, default 1
        β.
    radius : float, default 25
        The filters' first norm.

    Examples
    --------
    >>> rules.SoftHebb().activity(torch.tensor([1.0, 3.0]).log())
    tensor([-0.2500,  0.7500])
    """

    inverse_temperature: float = 1.0
    radius: float = 25.0

    def activity(self, u: Tensor) -> Tensor:
        # Subnormal numbers would slow the products that follow.
        y = F.hardshrink((self.inverse_temperature * u).softmax(-1), 1e-15)
        largest, winner = y.max(-1, keepdim=True)
        return y.neg_().scatter_(-1, winner, largest)

    def step_size(self, change: Tensor, w: Tensor, patches: Tensor) -> Tensor:
        return (w.norm(dim=2, keepdim=True) - 1).abs().sqrt() / largest_change(change)

    def initial(self, w: Tensor) -> Tensor:
        return self.radius * w
