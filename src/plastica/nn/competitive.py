"""A convolution that learns by a local rule."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plastica import kernels
from plastica.constraints.layers import constrained_weights, free
from plastica.errors import InputError
from plastica.kernels import Map
from plastica.nn.activations import Rectify, WinnerTakesAll
from plastica.nn.arguments import PerAxis, check_batch, check_shape, full_precision, make_window
from plastica.nn.conscience import Conscience, Form
from plastica.nn.fusion import Walk, is_unchanged
from plastica.nn.pooling import GaussianPool
from plastica.nn.rules import Rule, Shinozaki, as_rule

GRID = 2.0**18


class CompetitiveConv(nn.Module):
    """A convolution without bias, u_k = w_k · z for each patch z, whose filters learn by a local rule.

    Parameters
    ----------
    in_channels, out_channels, kernel_size, stride, padding, dilation, groups : int or sequence of int
        As for torch's convolutions. Units compete within their group.
    dims : {1, 2, 3}, optional
        The number of spatial dimensions; by default the length of `kernel_size`, or 2.
    rule : Rule or str, default "shinozaki"
        How the filters learn. Under a constraint, the rule changes θ.
    rate : float, default 1e-4
        The learning rate.
    conscience : Conscience, str or None, default "integrated"
        The bias that gives losing units their turn, under Shinozaki's rule.
    signed : bool, default False
        Whether a unit stands for both w and −w: it competes on |u|, and learns from sign(u) · z.
    relative : bool, default False
        Whether to divide the rate by the summed length of a unit's share of the patches, so that 1 suits any batch,
        layer and scale.
    generator : torch.Generator, optional
        Draws the first weights.

    Examples
    --------
    >>> layer = CompetitiveConv(3, 16, 5, rule="softhebb")
    >>> layer.learn(batch := torch.randn(4, 3, 12, 12))
    >>> layer(batch).shape
    torch.Size([4, 16, 8, 8])
    """

    bias: Tensor
    """The conscience b. It steers learning, and never the output."""
    share: Tensor
    """Each unit's running share of its group's wins in learning."""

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
        rule: Rule | str = "shinozaki",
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
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.rule, self.rate, self.signed, self.relative = as_rule(rule), rate, signed, relative
        self.conscience = conscience if isinstance(conscience, Conscience) else Conscience(conscience or "none")
        self.window = make_window(kernel_size, stride, padding, dilation, dims)
        self.needs_rescaling = False
        """Whether the weights may have left unit norm: they were loaded so, or gradients have moved them."""
        # LeCun normal weights, once normalised, are uniform on the sphere. The kernels read them channels last.
        filters = torch.randn(out_channels, *self.window.size, in_channels // groups, generator=generator)
        filters = F.normalize(filters.flatten(1)).view_as(filters).movedim(-1, 1)
        self.weight = nn.Parameter(filters if relative else self.rule.initial(filters), requires_grad=False)
        self.register_buffer("bias", torch.zeros(out_channels))
        self.register_buffer("share", torch.full((out_channels,), groups / out_channels))

    def extra_repr(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, {self.window}, groups={self.groups}"
        return f"{sizes}, rule={self.rule}, rate={self.rate:g}, conscience={self.conscience.form!r}"

    @property
    def filters(self) -> Tensor:
        """The weights that the layer computes with: at unit norm, under Shinozaki's rule."""
        if not isinstance(self.rule, Shinozaki):
            return self.rule.synapses(self.weight)
        if self.weight.requires_grad:
            self.needs_rescaling = True
        if not (self.needs_rescaling or constrained_weights(self)):
            return self.weight
        # Few-level weights tie often. On this grid their sums are exact, so every back end sees the same ties.
        filters = self.weight / _lengths(self.weight).clamp_min(1e-30)
        return filters + ((filters * GRID).round() / GRID - filters).detach()

    @torch.no_grad()
    def normalise(self) -> None:
        """Bring the weights back to unit norm, as after a gradient step, if the rule keeps them there."""
        if isinstance(self.rule, Shinozaki):
            free(self).div_(_lengths(free(self)).clamp_min(1e-30))
        self.needs_rescaling = False

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        if isinstance(self.rule, Shinozaki) and not constrained_weights(self):
            self.needs_rescaling = bool(((_lengths(self.weight) - 1).abs() > 1e-4).any())

    def forward(self, x: Tensor) -> Tensor:
        check_shape(x, self.in_channels, self.window)
        return kernels.reference.responses(x, self.filters, self.window, groups=self.groups)

    def learn(self, batch: Tensor) -> None:
        """Take one step of the rule."""
        self.step(self.statistics(batch))

    @torch.no_grad()
    @full_precision()
    def statistics(self, batch: Tensor) -> Any:
        """Return what `batch` would teach this layer, as sums that add up with `+`. Nothing changes."""
        check_batch(batch := batch.to(self.share.dtype))
        check_shape(batch, self.in_channels, self.window)
        return self.rule.statistics(self, batch)

    @torch.no_grad()
    @full_precision()
    def step(self, statistics: Any, pace: float = 1.0) -> None:
        """Apply `statistics` to the filters, at `pace` times the rate."""
        self.rule.step(self, statistics, pace * self.rate)
        self.share.lerp_((statistics.counts / statistics.counts.sum(1, keepdim=True)).to(self.share).flatten(), 0.05)

    def _fused(self, x: Map, walk: Walk, following: list[nn.Module]) -> Map:
        check_shape(x, self.in_channels, self.window)
        learning, activation = self in walk.learners, next(iter(following), None)
        activates = is_unchanged(activation, WinnerTakesAll) and activation.groups == self.groups and not self.signed
        # One search finds the winners that learn and those that fire.
        one_search = activates and type(self.rule) is Shinozaki
        if learning and not one_search:
            walk.statistics.append((self, self.rule.statistics(self, x)))
        if activates:
            del following[0]
            wins, winners = Shinozaki.compete(self, x, learning and one_search, activate=True)
            walk.statistics += [(self, wins)] if wins else []
            return winners
        if not walk.needs_output:
            return x
        if (pooled := self._rectified_pool(x, following)) is not None:
            return pooled
        backend = kernels.backend(x)
        maps = [backend.responses(part, weight, self.window) for part, weight, _ in self._by_group(x)]
        return maps[0] if len(maps) == 1 else backend.concatenate(maps)

    def _differentiable(self, x: Tensor, walk: Walk, following: list[nn.Module]) -> Tensor:
        check_shape(x, self.in_channels, self.window)
        return pooled if x.is_cpu and (pooled := self._rectified_pool(x, following)) is not None else self(x)

    def _rectified_pool(self, x: Map, following: list[nn.Module]) -> Tensor | None:
        """Return the convolution fused with the rectification and the pooling that follow it, if they do."""
        rectify, pool = (*following, None, None)[:2]
        fits = self.groups == 1 and isinstance(x, Tensor)
        if not (fits and is_unchanged(rectify, Rectify) and is_unchanged(pool, GaussianPool)):
            return None
        del following[:2]
        shape = rectify.threshold, rectify.power
        return kernels.backend(x).rectified_pool(x, self.filters, self.window, *shape, pool._smoothing(x))

    def _by_group(self, x: Map) -> list[tuple[Map, Tensor, Tensor]]:
        """Return each group's input, filters and conscience."""
        if self.groups == 1:
            return [(x, self.filters, self.bias)]
        inputs = kernels.backend(x).split(x, self.groups)
        return list(zip(inputs, self.filters.chunk(self.groups), self.bias.chunk(self.groups), strict=True))


def _lengths(weight: Tensor) -> Tensor:
    return weight.square().sum(tuple(range(1, weight.ndim)), keepdim=True).sqrt()


class CompetitiveConv1d(CompetitiveConv):
    """A `CompetitiveConv` for signals.

    Parameters
    ----------
    *arguments, **options
        As for `CompetitiveConv`, without `dims`.

    Examples
    --------
    >>> CompetitiveConv1d(2, 4, 3).weight.shape
    torch.Size([4, 2, 3])
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, dims=1, **options)


class CompetitiveConv2d(CompetitiveConv):
    """A `CompetitiveConv` for pictures.

    Parameters
    ----------
    *arguments, **options
        As for `CompetitiveConv`, without `dims`.

    Examples
    --------
    >>> CompetitiveConv2d(2, 4, 3).weight.shape
    torch.Size([4, 2, 3, 3])
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, dims=2, **options)


class CompetitiveConv3d(CompetitiveConv):
    """A `CompetitiveConv` for volumes.

    Parameters
    ----------
    *arguments, **options
        As for `CompetitiveConv`, without `dims`.

    Examples
    --------
    >>> CompetitiveConv3d(2, 4, 3).weight.shape
    torch.Size([4, 2, 3, 3, 3])
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, dims=3, **options)
