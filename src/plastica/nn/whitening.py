"""A convolution onto the principal components of its patches."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from plastica import kernels
from plastica.errors import InputError
from plastica.kernels import Map
from plastica.kernels.reference import widened
from plastica.nn.arguments import PerAxis, check_batch, check_shape, full_precision, make_window
from plastica.nn.fusion import Walk


@dataclass(frozen=True)
class Moments:
    """Σ 1, Σ z and Σ z zᵀ over patches z, for each group, in float64. Batches add up, with `+`."""

    count: Tensor
    first: Tensor
    second: Tensor

    def __add__(self, other: Moments) -> Moments:
        return Moments(self.count + other.count, self.first + other.first, self.second + other.second)

    def principal(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return each group's mean, falling variances, and their axes as columns.

        The matrices are small, so this is done on the processor, where every device's run gets the same axes.
        """
        mean, second = (sums.cpu().double() / self.count.cpu() for sums in (self.first, self.second))
        variances, axes = torch.linalg.eigh(second - mean.mT @ mean)
        return mean, variances.flip(1).clamp_min(0), axes.flip(2)


class Whitening(nn.Module):
    """A convolution onto the leading principal axes of its centred patches. It is fitted once, and then frozen.

    The axis of variance e is scaled by (e + floor · mean e) ^ −power, then all by one factor that makes the mean
    variance 1.

    Parameters
    ----------
    in_channels, kernel_size, stride, padding, dims, groups
        As for `CompetitiveConv`. Each group of channels is whitened on its own.
    components : int
        The number of axes to keep, for each group.
    power : float, default 0.5
        0.5 whitens fully, and 0 is a plain principal-component bottleneck.
    floor : float, default 0.1
    outputs : int, optional
        The channels of a fixed random rotation of the components. More of them keep all lengths and angles, and let
        filters of few levels or one sign point in nearly any direction; fewer are a random subspace.
    seed : int, default 0
        Of that rotation.

    Examples
    --------
    >>> net = Network(Whitening(3, 8, 2, floor=0)).fit([batch := torch.randn(64, 3, 9, 9).cumsum(2)])
    >>> net(batch).std().round(decimals=2)
    tensor(1.)
    """

    batches = 16
    """The number of batches that `Network.fit` fits it to."""
    weight: Tensor
    bias: Tensor
    frozen: Tensor

    def __init__(
        self,
        in_channels: int,
        components: int,
        kernel_size: PerAxis = 1,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        *,
        dims: int | None = None,
        power: float = 0.5,
        floor: float = 0.1,
        outputs: int | None = None,
        groups: int = 1,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.in_channels, self.components, self.power, self.floor = in_channels, components, power, floor
        self.outputs, self.groups, self.seed = outputs, groups, seed
        self.window = make_window(kernel_size, stride, padding, 1, dims)
        size, rows = in_channels // groups * math.prod(self.window.size), outputs or components
        if not 1 <= components <= size or in_channels % groups:
            raise InputError(f"a patch of {size} values has no {components} components; ask for 1 to {size}")
        self.register_buffer(
            "weight", torch.eye(rows, size).repeat(groups, 1).view(groups * rows, -1, *self.window.size)
        )
        self.register_buffer("bias", torch.zeros(groups * rows))
        self.register_buffer("frozen", torch.tensor(False))

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.components}, {self.window}, power={self.power}, floor={self.floor}"

    def forward(self, x: Tensor) -> Tensor:
        check_shape(x, self.in_channels, self.window)
        return kernels.reference.responses(x, self.weight, self.window, self.bias, self.groups)

    @torch.no_grad()
    @full_precision()
    def statistics(self, batch: Tensor) -> Moments:
        """Return the moments of the patches of `batch`."""
        check_batch(batch := batch.to(self.weight.dtype))
        check_shape(batch, self.in_channels, self.window)
        z = (
            kernels.reference.patches(batch, self.window)
            .reshape(-1, self.groups, self.weight[0].numel())
            .transpose(0, 1)
        )
        # The large product is taken about the batch's mean, where float32 is enough.
        count, mean = z.shape[1], z.mean(1, keepdim=True)
        z, mean = z - mean, widened(mean)
        return Moments(
            z.new_full((), count, dtype=torch.long), count * mean, widened(z.mT @ z) + count * mean.mT @ mean
        )

    @torch.no_grad()
    @full_precision()
    def step(self, moments: Moments) -> None:
        """Fit the layer to `moments`, and freeze it."""
        mean, variances, axes = moments.principal()
        variances, axes = variances[:, None, : self.components], axes[..., : self.components]
        # An axis has no sign of its own; fixing one makes runs agree across machines.
        axes = axes * axes.gather(1, axes.abs().argmax(1, keepdim=True)).sign()
        gains = (variances + max(self.floor, 1e-6) * variances.mean(2, keepdim=True) + 1e-20) ** -self.power
        spread = (variances * gains**2).mean(2, keepdim=True).sqrt()
        varies = variances[..., :1] > 1e-12 * mean.square().sum(2, keepdim=True) + 1e-30
        rows = (axes * torch.where(varies, gains / spread, 0)).mT
        if self.outputs:
            shape = self.groups, *sorted([self.outputs, self.components], reverse=True)
            frame = torch.linalg.qr(torch.randn(shape, generator=torch.Generator().manual_seed(self.seed))).Q.to(rows)
            rows = (frame if self.outputs >= self.components else frame.mT) @ rows
        self.weight.copy_(rows.reshape(self.weight.shape).to(self.weight.dtype))
        self.bias.copy_(-(rows @ mean.mT).flatten().to(self.bias.dtype))
        self.frozen.fill_(True)

    def _fused(self, x: Map, walk: Walk, following: list[nn.Module]) -> Map:
        if self in walk.learners:
            walk.statistics.append((self, self.statistics(kernels.dense(x))))
        if not walk.needs_output:
            return x
        if self.groups > 1:
            return self.forward(kernels.dense(x))
        check_shape(x, self.in_channels, self.window)
        return kernels.backend(x).responses(x, self.weight, self.window, self.bias)
