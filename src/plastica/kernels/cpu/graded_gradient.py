"""The gradient of a 1×1 convolution that is fused with rectification and pooling. Responses are computed again."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plastica.kernels.cpu import graded
from plastica.kernels.cpu.graded import GROUP, panels_of, response_tile
from plastica.kernels.cpu.products import BLOCK
from plastica.kernels.cpu.separable import Plan, plan_for, pool_in_place
from plastica.kernels.cpu.simd import LANES, if_greater, load, splat, store
from plastica.kernels.cpu.threads import inlined, kernel, run_ranges, scratch
from plastica.kernels.geometry import channels_last, patch_layout
from plastica.kernels.reference import NEGLIGIBLE
from plastica.kernels.window import Smoothing, Window

VALUES_AT_ONCE = 2**20
"""Of the responses' gradient, which is used while it is in the cache."""


@inlined
def _slope(u: object, threshold: float, square: bool) -> object:
    zero, above = splat(0, u), u - splat(threshold, u)
    return if_greater(above, zero, above + above if square else splat(1, u), zero)


@kernel
def _spread(
    first: int,
    last: int,
    values: np.ndarray,
    corners: np.ndarray,
    taps: np.ndarray,
    panels: np.ndarray,
    threshold: float,
    square: bool,
    plan: Plan,
    pooled: np.ndarray,
    gradient: np.ndarray,
    out: np.ndarray,
) -> None:
    positions, units = len(corners), gradient.shape[2] // 2
    buffer = np.zeros(plan.room * 2 * GROUP, np.float32)
    for sample in range(first, last):
        for group in range(0, units, GROUP):
            for cell in range(gradient.shape[1]):
                for polarity in range(2):
                    at, own = (2 * cell + polarity) * GROUP, polarity * units + group
                    target, given, root = buffer[at:], gradient[sample, cell, own:], pooled[sample, cell, own:]
                    for i in range(min(GROUP, units - group)):
                        through = np.float32(0.5) / root[i] if root[i] > np.float32(NEGLIGIBLE) else np.float32(0)
                        target[i] = given[i] * through if plan.root else given[i]
            spread = pool_in_place(buffer, plan, 2 * GROUP)
            for lane in range(0, GROUP, LANES):
                for position in range(0, positions, BLOCK):
                    u = response_tile(values, sample, corners, position, taps, panels, group + lane)
                    for j in range(min(BLOCK, positions - position)):
                        at = spread + (position + j) * 2 * GROUP + lane
                        plus = load(buffer, at, LANES) * _slope(u[j], threshold, square)
                        minus = load(buffer, at + GROUP, LANES) * _slope(splat(0, plus) - u[j], threshold, square)
                        store(out, (sample * positions + position + j) * out.shape[1] + group + lane, plus - minus)


class RectifiedPool(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, window: Window, threshold: float, power: int, smoothing: Smoothing
    ) -> Tensor:
        ctx.save_for_backward(
            x, weight, pooled := graded.rectified_pool(x, weight, window, threshold, power, smoothing)
        )
        ctx.settings = window, (float(threshold), power == 2, plan_for(smoothing, tuple(x.shape[2:]), backwards=True))
        return pooled

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, pooled), (window, settings) = ctx.saved_tensors, ctx.settings
        z, filters, panels = x.movedim(1, -1).contiguous(), weight.flatten(1), panels_of(weight, GROUP)
        values, corners, taps = patch_layout(z.movedim(-1, 1), window)
        maps = [np.ascontiguousarray(channels_last(y)).reshape(len(x), -1, y.shape[1]) for y in (pooled, gradient)]
        for_x, for_filters, width = torch.empty_like(z), torch.zeros_like(filters), len(panels) * LANES
        count = max(torch.get_num_threads(), VALUES_AT_ONCE // (len(corners) * width))
        for start in range(0, len(x), count):
            part = slice(start, start + count)
            du = scratch("slopes", (math.prod(z[part].shape[:-1]), width), np.float32)
            arguments = values[part], corners, taps, panels, *settings, *(y[part] for y in maps), du
            run_ranges(_spread, len(z[part]), du.size * len(taps) / 8, *arguments)
            slopes = torch.from_numpy(du)[:, : len(filters)]
            if ctx.needs_input_grad[0]:
                torch.mm(slopes, filters, out=for_x[part].view(len(du), -1))
            if ctx.needs_input_grad[1]:
                for_filters.addmm_(slopes.T, z[part].view(len(du), -1))
        found = for_x.movedim(-1, 1), for_filters.view(weight.shape)
        return *(own if needed else None for own, needed in zip(found, ctx.needs_input_grad, strict=False)), *[None] * 4
