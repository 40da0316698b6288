"""A convolution onto the principal components of its patches."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from plastica import kernels
from plastica.errors import InputError
from plastica.kernels import Map
from plastica.kernels.reference import widened
from plastica.nn.arguments import PerAxis, check_batch, check_fit, window_from


@dataclass(frozen=True)
class Moments:
    """Σ 1, Σ z and Σ z zᵀ over patches z, for each group, in float64. Batches add up, with `+`."""

    count: Tensor
    first: Tensor
    second: Tensor

    def __add__(self, other: Moments) -> Moments:
        return Moments(self.count + other.count, self.first + other.first, self.second + other.second)

    def mapped(self, change: Callable[[Tensor], Tensor]) -> Moments:
        """For `ranks.pooled`."""
        return Moments(change(self.count), change(self.first), change(self.second))

    def principal(self) -> tuple[Tensor, Tensor, Tensor]:
        """For each group: the mean, the falling variances, and their axes as columns. The matrices are small, so this
        is done on the processor, where every device's run gets the same axes."""
        mean, second = (sums.cpu().double() / self.count.cpu() for sums in (self.first, self.second))
        variances, axes = torch.linalg.eigh(second - mean.mT @ mean)
        return mean, variances.flip(1).clamp_min(0), axes.flip(2)


class Whitening(nn.Module):
    """Centres each patch, projects it onto the top `components` principal axes, and scales the one of variance e by

        (e + floor · mean e) ^ −power,

    then all by one factor that makes the mean variance 1. `power` 0.5 whitens fully, and 0 is a plain
    principal-component bottleneck. `step` fits the layer and freezes it; `Network.fit` does that in its turn.

    With `outputs`, the components go through a fixed random rotation onto that many channels. More of them keep all
    lengths and angles, and let filters of few levels or one sign point in nearly any direction; fewer are a random
    subspace. With `groups`, each run of channels is whitened on its own, and `components` and `outputs` are for each.
    """

    batches = 16
    """How many `Network.fit` fits it to."""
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
        self.window = window_from(kernel_size, stride, padding, 1, dims)
        size, rows = in_channels // groups * math.prod(self.window.size), outputs or components
        if not 1 <= components <= size or in_channels % groups:
            raise InputError(f"a patch of {size} values has no {components} components; ask for 1 to {size}")
        self.register_buffer(
            "weight", torch.eye(rows, size).repeat(groups, 1).view(groups * rows, -1, *self.window.size)
        )
        self.register_buffer("bias", torch.zeros(groups * rows))
        self.register_buffer("frozen", torch.tensor(False))

    def extra_repr(self) -> str:
        window = self.window
        return (
            f"{self.in_channels}, {self.components}, kernel_size={window.size}, stride={window.stride}, "
            f"padding={window.padding}, power={self.power}, floor={self.floor}"
        )

    def forward(self, x: Tensor) -> Tensor:
        check_fit(x, self.in_channels, self.window)
        return kernels.reference.responses(x, self.weight, self.window, self.bias, self.groups)

    @torch.no_grad()
    def statistics(self, batch: Tensor) -> Moments:
        check_batch(batch)
        check_fit(batch, self.in_channels, self.window)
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
    def step(self, moments: Moments) -> None:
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

    def _respond(self, x: Map) -> Map:
        if self.groups > 1:
            return self.forward(kernels.dense(x))
        check_fit(x, self.in_channels, self.window)
        return kernels.backend(x).responses(x, self.weight, self.window, self.bias)
