"""Convolution that learns by competition (Shinozaki 2019)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plastica import kernels
from plastica.constraints.layers import constrained_weights, free
from plastica.errors import InputError
from plastica.kernels import Map
from plastica.nn.arguments import PerAxis, check_batch, check_fit, window_from
from plastica.nn.conscience import Conscience, Form

GRID = 2.0**18
MOST_SEPARATE = 15
"""More groups than this learn together, since a kernel call for each would cost more than its work."""


@dataclass(frozen=True)
class Wins:
    """What a batch teaches a competitive layer. Batches add up, with `+`.

    A processor adds in float64, so that once rounded, the sums are the same however the batch was split. Otherwise
    the last bit would soon change a winner, and that the whole run.
    """

    sums: list[Any]
    """For each group, or for all, the sum of the patches that each unit won: a tensor, or a compact form with
    `to_dense`."""
    counts: Tensor
    """(groups, units in a group): the patches that each unit won."""
    energy: Tensor
    """(groups, 1): the sum of the patches' squared lengths, as estimated from the input's mean square."""

    def __add__(self, other: Wins) -> Wins:
        sums = [a.to_dense() + b.to_dense() for a, b in zip(self.sums, other.sums, strict=True)]
        return Wins(sums, self.counts + other.counts, self.energy + other.energy)

    def mapped(self, change: Callable[[Any], Any]) -> Wins:
        """For `ranks.pooled`. Compact sums travel as they are, which is far less than the weights."""
        sums = [change(own) if isinstance(own, Tensor) else own.with_rows(change) for own in self.sums]
        return Wins(sums, change(self.counts), change(self.energy))


class CompetitiveConv(nn.Module):
    """A convolution with unit-norm filters w_k and no bias, whose forward pass gives the responses u_k = w_k · z.

    In `learn`, the unit with the largest u_k + b_k wins the patch z, and each unit moves to

        w_k ← normalise(w_k + rate · Σ z),   summed over the patches that it won,

    where b is the `conscience`. Ties go to the lowest index. With `groups`, units compete within their group.
    The number of spatial dimensions is `dims`, or else the length of `kernel_size`, or else 2.

    A `signed` unit stands for both w and −w: it wins on |u_k| + b_k, and learns from sign(u_k) · z. A `relative` rate
    is divided by the length of an equal share of the batch's patches, so that 1 suits any batch, layer and scale.

    Under a constraint, the filters are K(θ) scaled to unit norm, and the update and the normalisation act on θ.
    """

    bias: Tensor
    """The conscience b. It steers learning, and never the output."""
    share: Tensor
    """Each unit's running share of its group's wins in learning."""
    _rescaled = False
    """Whether the weights may have other norms than 1: they were loaded so, or gradients have moved them."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        *,
        dims: int | None = None,
        rate: float = 1e-4,
        conscience: Conscience | Form | None = "integrated",
        signed: bool = False,
        relative: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        if min(in_channels, out_channels, groups) < 1 or in_channels % groups or out_channels % groups:
            raise InputError(
                f"{in_channels} channels and {out_channels} units do not split into {groups} groups; "
                "make both positive multiples of groups"
            )
        self.in_channels, self.out_channels, self.groups, self.rate = in_channels, out_channels, groups, rate
        self.conscience = conscience if isinstance(conscience, Conscience) else Conscience(conscience or "none")
        self.signed, self.relative = signed, relative
        self.window = window_from(kernel_size, stride, padding, dilation, dims)
        # LeCun normal weights, once normalised, are uniform on the sphere. The kernels read them channels last.
        filters = torch.randn(out_channels, *self.window.size, in_channels // groups, generator=generator)
        filters = F.normalize(filters.flatten(1)).view_as(filters).movedim(-1, 1)
        self.weight = nn.Parameter(filters, requires_grad=False)
        self.register_buffer("bias", torch.zeros(out_channels))
        self.register_buffer("share", torch.full((out_channels,), groups / out_channels))

    def extra_repr(self) -> str:
        window = self.window
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={window.size}, stride={window.stride}, "
            f"padding={window.padding}, dilation={window.dilation}, groups={self.groups}, rate={self.rate:g}, "
            f"conscience={self.conscience.form!r}"
        )

    @property
    def filters(self) -> Tensor:
        """The weights at unit norm. Few-level weights tie often, so they are rounded to a grid on which sums are exact:
        then every back end and every runtime sees the same ties."""
        if self.weight.requires_grad:
            self._rescaled = True
        if not (self._rescaled or constrained_weights(self)):
            return self.weight
        filters = self.weight / _lengths(self.weight).clamp_min(1e-30)
        return filters + ((filters * GRID).round() / GRID - filters).detach()

    @torch.no_grad()
    def normalise(self) -> None:
        """Bring the weights back to unit norm, as after a gradient's step. The `filters` stay as they are."""
        free(self).div_(_lengths(free(self)).clamp_min(1e-30))
        self._rescaled = False

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self._rescaled = bool(((_lengths(self.weight) - 1).abs() > 1e-4).any())

    def forward(self, x: Tensor) -> Tensor:
        check_fit(x, self.in_channels, self.window)
        return kernels.reference.responses(x, self.filters, self.window, groups=self.groups)

    def learn(self, batch: Tensor) -> None:
        """One competitive step."""
        self.step(self.statistics(batch))

    @torch.no_grad()
    def statistics(self, batch: Tensor) -> Wins:
        """What `batch` would teach this layer. Nothing changes until `step`."""
        check_batch(batch)
        lessons: list[tuple[Any, Any]] = []
        self._compete(batch, lessons, activate=False)
        return lessons[0][1]

    @torch.no_grad()
    def step(self, wins: Wins, pace: float = 1.0) -> None:
        """Move the filters, at that share of the `rate`, and the conscience that the next step will use."""
        patches = wins.counts.sum(1, keepdim=True)
        share, patch_length = (wins.counts / patches).to(self.share), (wins.energy.to(self.share) / patches).sqrt()
        units = self.out_channels // self.groups
        usual = patches * patch_length / units if self.relative else torch.ones_like(patch_length)
        usual = torch.where(usual > 0, usual, 1)
        if len(wins.sums) < self.groups:
            sums = (wins.sums[0].unflatten(0, (self.groups, -1)).flatten(1) / usual).view(wins.sums[0].shape)
            kernels.reference.move(free(self), sums, wins.counts.flatten(), pace * self.rate)
        else:
            for group, (weight, sums) in enumerate(zip(free(self).chunk(self.groups), wins.sums, strict=True)):
                backend = kernels.backend(weight) if isinstance(sums, Tensor) else kernels.cpu
                backend.move(weight, sums, wins.counts[group], pace * self.rate / usual[group, 0])
        self.conscience.step(self.bias.view_as(share), share, patch_length)
        self.share.lerp_(share.flatten(), 0.05)

    def _split(self, x: Map) -> list[tuple[Map, Tensor, Tensor]]:
        """Each group's input, filters and conscience."""
        check_fit(x, self.in_channels, self.window)
        if self.groups == 1:
            return [(x, self.filters, self.bias)]
        inputs = kernels.backend(x).split(x, self.groups)
        return list(zip(inputs, self.filters.chunk(self.groups), self.bias.chunk(self.groups), strict=True))

    def _respond(self, x: Map) -> Map:
        """`forward`, for an input that may be sparse."""
        return _join([kernels.backend(x).responses(part, weight, self.window) for part, weight, _ in self._split(x)])

    def _compete(self, x: Map, lessons: list[tuple[Any, Any]] | None, activate: bool) -> Map:
        """One search serves both ends: the statistics go to `lessons`, and with `activate` the winners' one-hot map
        is returned in place of `x`."""
        if lessons is not None and self.groups > MOST_SEPARATE and isinstance(x, Tensor) and not self.signed:
            check_fit(x, self.in_channels, self.window)
            total, wins, squares = kernels.reference.grouped_sums(x, self.filters, self.window, self.bias, self.groups)
            lessons.append((self, Wins([total], wins, squares[:, None])))
            return self._compete(x, None, activate) if activate else x
        backend = kernels.backend(x)
        maps, sums, counts, energy = [], [], [], []
        for part, weight, bias in self._split(x):
            units, bias = len(weight), torch.cat([bias, bias]) if self.signed else bias
            biases = [torch.zeros_like(bias)] * activate + [bias] * (lessons is not None)
            won = backend.winners(part, weight, self.window, torch.stack(biases))
            if activate:
                maps.append(backend.one_hot(won[0], weight))
            if lessons is not None:
                total = backend.patch_sums(part, won[-1], self.window, len(bias))
                sums.append(torch.sub(*total.to_dense().chunk(2)) if self.signed else total)
                counts.append(backend.count_wins(won[-1], len(bias)).view(-1, units).sum(0))
                taps_per_cell = math.prod(self.window.size) * math.prod(won.shape[2:]) / math.prod(x.shape[2:])
                energy.append(backend.energy(part) * taps_per_cell)
        if lessons is not None:
            lessons.append((self, Wins(sums, torch.stack(counts), torch.stack(energy)[:, None])))
        return _join(maps) if activate else x


def _lengths(weight: Tensor) -> Tensor:
    return weight.square().sum(tuple(range(1, weight.ndim)), keepdim=True).sqrt()


def _join(maps: list[Map]) -> Map:
    return maps[0] if len(maps) == 1 else kernels.backend(maps[0]).concatenate(maps)


class CompetitiveConv1d(CompetitiveConv):
    """`CompetitiveConv` for signals."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, dims=1, **options)


class CompetitiveConv2d(CompetitiveConv):
    """`CompetitiveConv` for pictures."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, dims=2, **options)


class CompetitiveConv3d(CompetitiveConv):
    """`CompetitiveConv` for volumes."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, dims=3, **options)
