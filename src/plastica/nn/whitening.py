"""A convolution onto the principal components of its patches."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from plastica import kernels
from plastica.errors import InputError
from plastica.kernels import Map
from plastica.nn.arguments import PerAxis, check_batch, check_fit, window_from


@dataclass(frozen=True)
class Moments:
    """Σ 1, Σ z and Σ z zᵀ over patches z, in float64. Batches add up, with `+`."""

    count: int
    first: Tensor
    second: Tensor

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.count + other.count, self.first + other.first, self.second + other.second)


class Whitening(nn.Module):
    """Centres each patch, projects it onto the top `components` principal axes, and scales the one of variance e by

        (e + floor · mean e) ^ −power,

    then all by one factor that makes the mean variance 1. `power` 0.5 whitens fully, and 0 is a plain
    principal-component bottleneck. `step` fits the layer and freezes it; `Network.fit` does that in its turn.

    With `outputs`, the components are spread over that many channels by a fixed random rotation. Lengths and angles
    stay the same, but filters of few levels or one sign can then point in nearly any direction.
    """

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
    ) -> None:
        super().__init__()
        self.in_channels, self.components, self.power, self.floor = in_channels, components, power, floor
        self.window = window_from(kernel_size, stride, padding, 1, dims)
        size = in_channels * math.prod(self.window.size)
        if not 1 <= components <= size:
            raise InputError(f"a patch of {size} values has no {components} components; ask for 1 to {size}")
        if outputs is not None and outputs < components:
            raise InputError(f"{outputs} outputs cannot hold {components} components; ask for at least as many")
        self.outputs, rows = outputs, outputs or components
        self.register_buffer("weight", torch.eye(rows, size).view(rows, in_channels, *self.window.size))
        self.register_buffer("bias", torch.zeros(rows))
        self.register_buffer("frozen", torch.tensor(False))

    def extra_repr(self) -> str:
        window = self.window
        return (
            f"{self.in_channels}, {self.components}, kernel_size={window.size}, stride={window.stride}, "
            f"padding={window.padding}, power={self.power}, floor={self.floor}"
        )

    def forward(self, x: Tensor) -> Tensor:
        check_fit(x, self.in_channels, self.window)
        return kernels.reference.responses(x, self.weight, self.window, self.bias)

    @torch.no_grad()
    def statistics(self, batch: Tensor) -> Moments:
        check_batch(batch)
        check_fit(batch, self.in_channels, self.window)
        z = kernels.reference.patches(batch, self.window).reshape(-1, self.weight[0].numel())
        # The large product is taken about the batch's mean, where float32 is enough.
        mean = z.mean(0)
        z, mean = z - mean, mean.double()
        return Moments(len(z), len(z) * mean, (z.T @ z).double() + len(z) * mean.outer(mean))

    @torch.no_grad()
    def step(self, moments: Moments) -> None:
        mean = moments.first / moments.count
        variances, axes = torch.linalg.eigh(moments.second / moments.count - mean.outer(mean))
        variances, axes = variances.flip(0)[: self.components].clamp_min(0), axes.flip(1)[:, : self.components]
        # An axis has no sign of its own; fixing one makes runs agree across machines.
        axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
        gains = (variances + max(self.floor, 1e-6) * variances.mean() + 1e-20) ** -self.power
        spread = (variances * gains**2).mean().sqrt()
        rows = (axes * (gains / spread if variances[0] > 1e-12 * mean.square().sum() + 1e-30 else 0)).T
        if self.outputs:
            draws = torch.randn(self.outputs, self.components, generator=torch.Generator().manual_seed(0))
            rows = torch.linalg.qr(draws).Q.to(rows) @ rows
        self.weight.copy_(rows.reshape(self.weight.shape))
        self.bias.copy_(-rows @ mean)
        self.frozen.fill_(True)

    def _respond(self, x: Map) -> Map:
        check_fit(x, self.in_channels, self.window)
        return kernels.backend(x).responses(x, self.weight, self.window, self.bias)
