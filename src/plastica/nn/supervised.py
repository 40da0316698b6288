"""Layers for the networks that learn by backpropagation."""

from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plastica import distributed, kernels
from plastica.kernels.reference import widened
from plastica.nn.arguments import PerAxis, make_window
from plastica.nn.layer import Layer
from plastica.nn.pooling import MaxPool


def _backend(x: Tensor) -> ModuleType:
    return kernels.reference if kernels.is_tracing() else kernels.backend(x)


class Convolution(nn.Module):
    """An ordinary convolution in 1, 2 or 3 dimensions, with LeCun normal weights and our kernels.

    With `inhibited`, each unit's response loses the mean of all units' at that position, as if through one inhibitory
    cell. That cancels what weights of one sign have in common, and so lets them train like any others.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        padding: PerAxis = 0,
        *,
        bias: bool = True,
        inhibited: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.window, self.inhibited = make_window(kernel_size, 1, padding, 1, None), inhibited
        filters = torch.randn(out_channels, in_channels, *self.window.size, generator=generator)
        self.weight = nn.Parameter(filters * filters[0].numel() ** -0.5)
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1]}, {len(self.weight)}, kernel_size={self.window.size}, inhibited={self.inhibited}"

    def forward(self, x: Tensor) -> Tensor:
        u = _backend(x).convolve(x, self.weight, self.window, self.inhibited)
        return u if self.bias is None else u + self.bias.view(-1, *[1] * (x.ndim - 2))


class Pool(MaxPool):
    """`MaxPool` on our kernels under autograd too. It can be differentiated only once."""

    def forward(self, x: Tensor) -> Tensor:
        return _backend(x).max_pool(x, self._window(x))


class _SyncedNorm(torch.autograd.Function):
    """y = γ x̂ + β, where x̂ is standardised by the moments of all processes' `count` values. Through those moments,

        ∂L/∂x = (γ / σ) (g − mean g − x̂ · mean g x̂),   with g = ∂L/∂y,

    and the means are over all processes too (Ioffe and Szegedy 2015).
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, bias: Tensor, moments: tuple[Tensor, ...], eps: float) -> Tensor:
        ctx.save_for_backward(x, gain, *moments)
        ctx.eps = eps
        return F.batch_norm(x, moments[1], moments[2], gain, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, gain, count, mean, variance = ctx.saved_tensors
        inverse = (variance + ctx.eps).rsqrt()
        direct, *own = torch.ops.aten.native_batch_norm_backward(
            gradient, x, gain, mean, variance, mean, inverse, False, ctx.eps, [True] * 3
        )
        sums = distributed.all_reduce(torch.stack(own))
        slope, offset = sums * (gain * inverse / count)
        return direct.sub_(F.batch_norm(x, mean, variance, slope, offset, eps=ctx.eps)), *own, None, None


class BatchNorm(nn.modules.batchnorm._BatchNorm):
    """Batch normalisation for any number of dimensions, over the shards of all processes on any device."""

    def _check_input_dim(self, x: Tensor) -> None:
        pass

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or distributed.world_size() == 1:
            return super().forward(x)
        with torch.no_grad():
            mean, spread = map(widened, torch.batch_norm_update_stats(x, None, None, 0))
            own = x.numel() / x.shape[1] * torch.stack([torch.ones_like(mean), mean, spread + mean**2])
            count, first, second = distributed.all_reduce(own)
            count, mean, variance = (
                part.to(x) for part in (count, first / count, second / count - (first / count) ** 2)
            )
            self.get_buffer("running_mean").lerp_(mean, self.momentum or 0)
            self.get_buffer("running_var").lerp_(variance * count / (count - 1), self.momentum or 0)
            self.get_buffer("num_batches_tracked").add_(1)
        return _SyncedNorm.apply(x, self.weight, self.bias, (count, mean, variance), self.eps)


class DenseLayer(nn.Sequential):
    """One layer of a DenseNet: its input, with the modules' output as further channels."""

    def forward(self, x: Any) -> Tensor:
        return torch.cat([x, super().forward(x)], 1)


class GlobalPool(Layer):
    """Each channel's largest value, or its mean: (samples, channels)."""

    def __init__(self, mean: bool = False) -> None:
        super().__init__()
        self.mean = mean

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(2).mean(2) if self.mean else x.flatten(2).max(2).values


class Dropout(Layer):
    """Dropout that draws from its `generator`, so that training repeats and leaves the global one alone."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p
        self.generator: torch.Generator | None = None

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p):
            return x
        return x * torch.empty_like(x).uniform_(generator=self.generator).ge_(self.p).div_(1 - self.p)
