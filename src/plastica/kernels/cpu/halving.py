"""2×2 max pooling of channels-last pictures, and its gradient. torch's takes several times as long."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from plastica.kernels.cpu.simd import if_greater, load, splat, store
from plastica.kernels.cpu.threads import kernel, run_ranges
from plastica.kernels.geometry import channels_last
from plastica.kernels.window import Window

STEP = 8


@kernel
def _halve(first: int, last: int, maps: np.ndarray, pooled: np.ndarray, passed: np.ndarray, back: bool) -> None:
    """Going `back`, `pooled` is the gradient, which the first of the largest cells gets in `passed`."""
    _, height, width, channels = maps.shape
    for row in range(first * pooled.shape[1], last * pooled.shape[1]):
        top = row % pooled.shape[1] * 2
        down = width * channels * (top + 1 < height)
        for column in range(pooled.shape[2]):
            right = channels * (2 * column + 1 < width)
            corner = ((row // pooled.shape[1] * height + top) * width + 2 * column) * channels
            cell = (row * pooled.shape[2] + column) * channels
            for channel in range(0, channels, STEP):
                at = corner + channel
                a, b = load(maps, at, STEP), load(maps, at + right, STEP)
                c, d = load(maps, at + down, STEP), load(maps, at + down + right, STEP)
                upper, lower = if_greater(b, a, b, a), if_greater(d, c, d, c)
                if not back:
                    store(pooled, cell + channel, if_greater(lower, upper, lower, upper))
                    continue
                slope, zero = load(pooled, cell + channel, STEP), splat(0, a)
                above, below = if_greater(lower, upper, zero, slope), if_greater(lower, upper, slope, zero)
                # At an odd edge two of these are one cell, and the earlier one is written last.
                store(passed, at + down + right, if_greater(d, c, below, zero))
                store(passed, at + down, if_greater(d, c, zero, below))
                store(passed, at + right, if_greater(b, a, above, zero))
                store(passed, at, if_greater(b, a, zero, above))


class _Halving(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        maps = np.ascontiguousarray(channels_last(x))
        pooled = np.empty((len(x), (x.shape[2] + 1) // 2, (x.shape[3] + 1) // 2, x.shape[1]), np.float32)
        run_ranges(_halve, len(x), maps.size, maps, pooled, maps, False)
        return torch.from_numpy(pooled).movedim(-1, 1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        maps, slopes = (np.ascontiguousarray(channels_last(each)) for each in (*ctx.saved_tensors, gradient))
        run_ranges(_halve, len(maps), maps.size, maps, slopes, passed := np.empty_like(maps), True)
        return torch.from_numpy(passed).movedim(-1, 1)


def suits(x: Tensor, window: Window) -> bool:
    return window == Window.pooling((2, 2), (2, 2)) and not x.shape[1] % STEP and x.stride(1) == 1


halve = _Halving.apply
