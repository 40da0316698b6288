"""Unsupervised learning by competing hidden units (Krotov and Hopfield 2019)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from plastica.errors import InputError
from plastica.nn.rules.base import Rule, largest_change


@dataclass(frozen=True)
class KrotovHopfield(Rule):
    """The strongest unit moves towards the patch, and the k-th strongest away from it (Krotov and Hopfield 2019).

    With u = Σ sign(w) |w|^(p−1) z, y is 1 for the first unit, −Δ for the k-th and 0 for the rest. A step is scaled to
    its largest entry. Filters settle where Σ |w|^p = 1.

    Parameters
    ----------
    delta : float, default 0.4
        Δ, the strength of the anti-Hebbian term.
    k : int, default 2
        The rank of the unit that is pushed away.
    p : float, default 2
        The Lebesgue norm.

    Examples
    --------
    >>> rules.KrotovHopfield(delta=0.5).activity(torch.tensor([2.0, 1.0, 3.0]))
    tensor([-0.5000,  0.0000,  1.0000])
    """

    delta: float = 0.4
    k: int = 2
    p: float = 2

    def __post_init__(self) -> None:
        if not (isinstance(self.k, int) and self.k >= 2 and self.p >= 2):
            raise InputError(f"{self} is not valid; give a whole k and a p of at least 2")

    def activity(self, u: Tensor) -> Tensor:
        ranked = u.topk(min(self.k, u.shape[-1])).indices
        return torch.zeros_like(u).scatter_(-1, ranked[..., self.k - 1 :], -self.delta).scatter_(-1, ranked[..., :1], 1)

    def step_size(self, change: Tensor, w: Tensor, patches: Tensor) -> Tensor:
        return 1 / largest_change(change)

    def synapses(self, w: Tensor) -> Tensor:
        return w if self.p == 2 else w * w.abs() ** (self.p - 2)
