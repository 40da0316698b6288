"""Layers for the networks that learn by backpropagation."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from plastica import kernels, ranks
from plastica.kernels.reference import widened
from plastica.nn.arguments import PerAxis, window_from
from plastica.nn.pooling import MaxPool


def _backend(x: Tensor) -> ModuleType:
    return kernels.reference if torch.compiler.is_compiling() or torch.jit.is_tracing() else kernels.backend(x)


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
        self.window, self.inhibited = window_from(kernel_size, 1, padding, 1, None), inhibited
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


class _Total(torch.autograd.Function):
    """The sum over the processes. Its gradient is the sum of theirs."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return ranks.total(x.clone())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        torch.distributed.all_reduce(gradient := gradient.clone(memory_format=torch.contiguous_format))
        return gradient


class Normalisation(nn.modules.batchnorm._BatchNorm):
    """Batch normalisation for any number of dimensions, over the shares of all processes on any device."""

    def _check_input_dim(self, x: Tensor) -> None:
        pass

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or ranks.size() == 1:
            return super().forward(x)
        axes, shape, own = (0, *range(2, x.ndim)), (-1, *[1] * (x.ndim - 2)), x.numel() / x.shape[1]
        mean = x.mean(axes)
        spread, mean = widened((x - mean.view(shape)).square().mean(axes)), widened(mean)
        count, first, second = _Total.apply(own * torch.stack([torch.ones_like(mean), mean, spread + mean**2]))
        mean, variance = (first / count).to(x.dtype), (second / count - (first / count) ** 2).to(x.dtype)
        with torch.no_grad():
            self.get_buffer("running_mean").lerp_(mean, self.momentum or 0)
            self.get_buffer("running_var").lerp_(variance * (count / (count - 1)).to(x.dtype), self.momentum or 0)
            self.get_buffer("num_batches_tracked").add_(1)
        gain = self.weight * (variance + self.eps).rsqrt()
        return torch.addcmul((self.bias - mean * gain).view(shape), x, gain.view(shape))


class Growth(nn.Sequential):
    """One layer of a DenseNet: its input, with the modules' output as further channels."""

    def forward(self, x: Any) -> Tensor:
        return torch.cat([x, super().forward(x)], 1)


class GlobalPool(nn.Module):
    """Each channel's largest value, or its mean: (samples, channels)."""

    def __init__(self, mean: bool = False) -> None:
        super().__init__()
        self.mean = mean

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(2).mean(2) if self.mean else x.flatten(2).max(2).values


class Dropout(nn.Module):
    """Dropout that draws from its `generator`, so that training repeats and leaves the global one alone."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share
        self.generator: torch.Generator | None = None

    def extra_repr(self) -> str:
        return f"share={self.share}"

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.share):
            return x
        return x * torch.empty_like(x).uniform_(generator=self.generator).ge_(self.share).div_(1 - self.share)
