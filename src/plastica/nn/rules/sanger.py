"""The generalised Hebbian algorithm (Sanger 1989)."""

from dataclasses import dataclass

from torch import Tensor

from plastica.nn.rules.base import Changes, Rule


@dataclass(frozen=True)
class Sanger(Rule):
    """Filters become the principal axes of the patches, in order (Sanger 1989).

    Δw_k = u_k (z − Σ_{j ≤ k} u_j w_j), averaged over the patches. Units beyond the patch's size fade to zero.

    Examples
    --------
    >>> layer = CompetitiveConv1d(2, 2, 1, rule=rules.Sanger(), rate=0.1)
    >>> for _ in range(300):
    ...     layer.learn(torch.tensor([[[1.0, 0.0], [0.0, 2.0]]]))
    >>> layer.weight.abs().round().flatten()
    tensor([0., 1., 1., 0.])
    """

    def activity(self, u: Tensor) -> Tensor:
        return u

    def decay(self, y: Tensor, u: Tensor, w: Tensor) -> Tensor:
        return (y.mT @ u).tril() @ w

    def relative_step_size(self, sums: Changes, patches: Tensor) -> Tensor:
        _, units, inputs = sums.total.shape
        return 1 / (sums.energy[..., None] * max(1, units / inputs)).clamp_min(1e-30)
