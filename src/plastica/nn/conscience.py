"""The bias that gives losing units their turn to learn (DeSieno 1988)."""

from dataclasses import dataclass
from typing import Literal, get_args

from torch import Tensor

from plastica.errors import InputError

type Form = Literal["integrated", "instant", "adaptive", "none"]


@dataclass(frozen=True)
class Conscience:
    """The bias b that gives losing units their turn to learn. It follows p, a unit's share of the wins among N.

    Parameters
    ----------
    form : str, default "integrated"
        "integrated", as in Shinozaki's program: b ← b + rate · strength · (1/N − p).
        "instant", as in the paper's equation 3: b ← strength · (1/N − p).
        "adaptive": b ← b + rate · ‖z‖ · (1 − Np) / (1 + Np), less its mean, where ‖z‖ is a patch's root mean square
        length; one rate then suits any number of units and any scale. "none": b stays 0.
    strength : float, default 5
    rate : float, default 0.01

    Examples
    --------
    >>> CompetitiveConv(1, 8, 3, conscience=Conscience("adaptive", rate=0.05)).conscience.form
    'adaptive'
    """

    form: Form = "integrated"
    strength: float = 5.0
    rate: float = 0.01

    def __post_init__(self) -> None:
        if self.form not in get_args(Form.__value__):
            raise InputError(f"there is no conscience {self.form!r}; choose from {', '.join(get_args(Form.__value__))}")

    def step(self, bias: Tensor, share: Tensor, patch_length: Tensor) -> None:
        """Update `bias` in place. The last axis of `bias` and `share` runs over one group of rivals."""
        rivals = bias.shape[-1]
        if self.form == "integrated":
            bias.add_(1 / rivals - share, alpha=self.rate * self.strength)
        elif self.form == "instant":
            bias.copy_(self.strength * (1 / rivals - share))
        elif self.form == "adaptive":
            push = (1 - rivals * share) / (1 + rivals * share)
            bias.add_(patch_length * (push - push.mean(-1, keepdim=True)), alpha=self.rate)
