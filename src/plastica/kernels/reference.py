"""Every kernel in plain PyTorch, for any device. This file defines what the other back ends must compute."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from plastica.kernels.bank import GROUPS, TAPS, UNITS, Bank
from plastica.kernels.transfer import to_device
from plastica.kernels.window import Shape, Smoothing, Window

NEGLIGIBLE = 1e-15
"""Weights that decay below this become zero, before they turn into subnormal numbers, which are slow."""


def responses(x: Tensor, weight: Tensor, window: Window, bias: Tensor | None = None, groups: int = 1) -> Tensor:
    """u_k = w_k · z for every unit k and patch z: (samples, units, *positions)."""
    extra = [0] * len(window.size)
    return torch.convolution(x, weight, bias, window.stride, window.padding, window.dilation, False, extra, groups)


def convolve(x: Tensor, weight: Tensor, window: Window, inhibited: bool) -> Tensor:
    """`responses` that can be differentiated. With `inhibited`, less their mean over the units."""
    u = responses(x, weight, window)
    return u - u.mean(1, keepdim=True) if inhibited else u


def rivals(weight: Tensor, biases: Tensor) -> Tensor:
    """The filters; and where there are twice as many biases, then their negatives."""
    return weight if biases.shape[1] == len(weight) else torch.cat([weight, -weight])


def winners(x: Tensor, weight: Tensor, window: Window, biases: Tensor) -> Tensor:
    """argmax_k (u_k + b_k) among the `rivals`, for each row b of `biases`: (rows, samples, *positions). The lowest
    index wins a tie."""
    u = responses(x, rivals(weight, biases), window).movedim(1, -1)
    return torch.stack([(u + bias).argmax(-1) for bias in biases])


def count_wins(won: Tensor, units: int) -> Tensor:
    """How many positions each unit won."""
    flat = won.flatten()
    return flat.new_zeros(units).index_add_(0, flat, torch.ones_like(flat))


def patches(x: Tensor, window: Window) -> Tensor:
    """Every patch, as a view where it can be: (samples, *positions, channels, *window)."""
    x = F.pad(x, [side for padding in reversed(window.padding) for side in (padding, padding)])
    for axis, (extent, stride, dilation) in enumerate(zip(window.extent, window.stride, window.dilation, strict=True)):
        x = x.unfold(2 + axis, extent, stride)[..., ::dilation]
    return x.movedim(1, 1 + len(window.size))


def patch_sums(x: Tensor, won: Tensor, window: Window, units: int) -> Tensor:
    """For each unit, the sum of the patches that it won, shaped like the weights."""
    z = patches(x, window).flatten(0, len(window.size))
    sums = z.new_zeros(units, *z.shape[1:])
    # Each of the two repeats exactly on its own kind of device only.
    return sums.index_put_((won.flatten(),), z, accumulate=True) if z.is_cuda else sums.index_add_(0, won.flatten(), z)


def grouped_sums(x: Tensor, weight: Tensor, window: Window, bias: Tensor, groups: int) -> tuple[Tensor, Tensor, Tensor]:
    """`winners`, `patch_sums`, `count_wins` and the patches' `energy` for many small groups at once."""
    z = patches(x, window).reshape(-1, groups, weight[0].numel()).transpose(0, 1)
    won = torch.baddbmm(bias.view(groups, 1, -1), z, weight.reshape(groups, -1, z.shape[2]).mT).max(2).indices
    chosen = z.new_zeros(*won.shape, len(weight) // groups).scatter_(2, won[..., None], 1)
    return (chosen.mT @ z).view(weight.shape), chosen.sum(1).long(), z.square().sum((1, 2))


def move(weight: Tensor, sums: Tensor, wins: Tensor, rate: float | Tensor) -> None:
    """w ← normalise(w + rate · sum), in place, for the units that won anything."""
    moved = F.normalize((weight + rate * sums).flatten(1)).view(weight.shape)
    moved = F.hardshrink(moved, NEGLIGIBLE)
    weight.copy_(torch.where((wins > 0).view(-1, *[1] * (weight.ndim - 1)), moved, weight))


def energy(x: Tensor) -> Tensor:
    """The sum of squares."""
    return x.square().sum()


def one_hot(won: Tensor, like: Tensor) -> Tensor:
    """Winners as a binary map with a channel for each unit of the weights `like`."""
    return like.new_zeros(*won.shape, len(like)).scatter_(-1, won.unsqueeze(-1), 1).movedim(-1, 1)


def max_pool(x: Tensor, window: Window) -> Tensor:
    pool = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[len(window.size) - 1]
    return pool(x, window.size, window.stride, ceil_mode=window.round_up)


def rectify(u: Tensor, threshold: float, power: int) -> Tensor:
    """max(u − threshold, 0)^power for every channel, then the same for −u."""
    both = torch.cat([u, -u], dim=1)
    both = (both - threshold if threshold else both).relu_()
    return both if power == 1 else both**power


def smooth_pool(x: Tensor, smoothing: Smoothing) -> Tensor:
    for matrix in smoothing.matrices(tuple(map(int, x.shape[2:]))):
        x = x.movedim(2, -1) @ to_device(torch.tensor(matrix.T, dtype=x.dtype), x.device)
    # The floor keeps the root's slope finite.
    return x.clamp_min(NEGLIGIBLE**2).sqrt() if smoothing.root else x


def rectified_pool(
    x: Tensor, weight: Tensor, window: Window, threshold: float, power: int, smoothing: Smoothing
) -> Tensor:
    return smooth_pool(rectify(responses(x, weight, window), threshold, power), smoothing)


def lengths(x: Tensor) -> Tensor:
    """Of signals that are padded with NaN at their ends."""
    return (x.shape[2] - x[:, 0].isnan().sum(1)).clamp_min(1)


def widened(x: Tensor) -> Tensor:
    """In float64, where the device has it."""
    return x if x.device.type == "mps" else x.double()


def running_sums(x: Tensor) -> Tensor:
    """Entry t is the sum of a signal's first t values. Padding counts as zero."""
    inside = torch.arange(x.shape[2], device=x.device) < lengths(x)[:, None, None]
    return F.pad(widened(torch.where(inside, x, 0)).cumsum(2), (1, 0))


def line(sums: Tensor, length: Tensor, times: Tensor, width: Tensor | int, differenced: Tensor | int) -> Tensor:
    """What a band sees at `times`, from `running_sums`: a moving average, or its steps. All of them broadcast."""

    def average(at: Tensor) -> Tensor:
        begin, end = (
            sums.gather(2, (at - width // 2 + shift).clamp(0, sums.shape[2] - 1).expand(*sums.shape[:2], -1))
            for shift in (0, width)
        )
        return (end - begin) / width

    seen = differenced * average(times + 1) + (1 - 2 * differenced) * average(times)
    return seen * ((times >= 0) & (times + differenced < length))


def tallies(x: Tensor, bank: Bank) -> Tensor:
    """For each unit, the roots of: its share of wins, their summed responses, and its share of last places.

    They are taken over the whole signal, then over each segment. Beyond its own ends a signal is zero.
    """
    length, times = lengths(x)[:, None, None], torch.arange(x.shape[2], device=x.device)
    running, count = running_sums(x), bank.segments
    edges = length * torch.arange(count + 1, device=x.device)[:, None] // count
    segments = ((times >= edges[:, :-1]) & (times < edges[:, 1:])).to(x.dtype)
    segments = torch.cat([segments.sum(1, keepdim=True), segments * bank.gain**2], 1) if count > 1 else segments
    features, size = [], len(bank.mixes) // len(bank.bands)
    for band, (dilation, differenced, width, stride) in enumerate(bank.bands):
        mix, basis, filters = (each[band * size : (band + 1) * size] for each in (bank.mixes, bank.basis, bank.filters))
        seen = mix @ line(running, length, times, width, differenced).to(x.dtype)
        window = Window((TAPS,), (stride,), (TAPS // 2 * dilation,), (dilation,))
        z = responses(seen, basis[..., :TAPS].reshape(-1, 1, TAPS), window, basis[..., TAPS].flatten(), size)
        parts = segments[..., ::stride] / ((length + stride - 1) // stride)
        u = filters @ z.unflatten(1, (size, -1))
        units = torch.arange(UNITS, device=x.device)[:, None]
        wins, losses = ((place == units).to(u.dtype) for place in (u.argmax(2, True), u.argmin(2, True)))
        sums = torch.stack([each.flatten(1, 2) @ parts.mT for each in (wins, wins * u, losses)], 1)
        features.append(sums.unflatten(2, (-1, GROUPS, UNITS)).permute(0, 2, 5, 1, 4, 3).flatten(1))
    return torch.cat(features, 1).clamp_min(NEGLIGIBLE**2).sqrt()


FIRST_SIZE, SECOND_SIZE = 4, 3
"""The sides of the patches of a pyramid's two layers."""
STRIDE = 4
"""Of the pooling between the layers."""
TRIANGLE = tuple(weight / STRIDE**2 for weight in (*range(1, STRIDE), *range(STRIDE, 0, -1)))
"""The pooling's weights along each axis."""
OVERLAP = FIRST_SIZE + STRIDE - 2
"""The pixels that neighbouring pooled positions share."""
ROOT_FLOOR, LENGTH_FLOOR = 1e-3, 1e-6
"""Added under the roots, of pooled activations and of a patch's squared length, to keep their slopes finite."""
THRESHOLD = 0.25
"""The cosine above which a patch counts towards a unit's sum."""
GRID = 3
"""Cells along each side."""
SUMMARIES = 4
"""Of a unit in a cell: three maxima, then a sum."""
MIN_SIDE = STRIDE * (GRID + SECOND_SIZE - 2) + OVERLAP + 1
"""The fewest pixels that give every cell a position."""
STRIP_POSITIONS = 4096
"""The second layer takes at most about this many positions of a picture at a time."""


class LevelFilters(NamedTuple):
    """The two layers that every level goes through."""

    first: Tensor
    """(first units, channels, FIRST_SIZE, FIRST_SIZE), with their whitening folded in."""
    first_bias: Tensor
    basis: Tensor
    """(components, 2 × first units, SECOND_SIZE, SECOND_SIZE): the second whitening."""
    basis_bias: Tensor
    second: Tensor
    """(units, components, 1, 1)"""


def pooled_shape(pixels: Shape, factors: Shape = (1, 1)) -> Shape:
    """Return the pooled rows and columns of a picture, at the level that is `factors` times smaller."""
    return tuple(-((OVERLAP * k - int(side)) // (k * STRIDE)) for side, k in zip(pixels, factors, strict=True))


def padded_side(pooled: int) -> int:
    """Return the pixels that so many pooled positions see."""
    return STRIDE * pooled + OVERLAP


def cell_edges(pooled: int) -> list[int]:
    """Return where the cells begin and end among the second layer's positions along a side."""
    return [(pooled - SECOND_SIZE + 1) * cell // GRID for cell in range(GRID + 1)]


def shrink(x: Tensor, factors: Shape) -> Tensor:
    """Return a level of a pyramid: the means of blocks of pixels, whole or not.

    Its last rows and columns are repeated until the pooling fits, so that no pixel goes unseen.
    """
    x = F.avg_pool2d(x, factors, ceil_mode=True, count_include_pad=False) if max(factors) > 1 else x
    below, right = ((OVERLAP - side) % STRIDE for side in x.shape[2:])
    return F.pad(x, (0, right, 0, below), "replicate")


def first_layer(level: Tensor, filters: LevelFilters) -> Tensor:
    """Return the roots of both polarities of the first responses, each pooled under a triangle."""
    weight, bias = (torch.cat([each, -each]) for each in (filters.first, filters.first_bias))
    both = F.conv2d(level, weight.clone(memory_format=torch.channels_last), bias).relu_()
    triangle = to_device(torch.tensor(TRIANGLE, dtype=level.dtype), level.device)
    pooling = (triangle[:, None] * triangle).expand(len(weight), 1, -1, -1)
    return (F.conv2d(both, pooling, stride=STRIDE, groups=len(weight)) + ROOT_FLOOR).sqrt()


def second_layer(level: Tensor, filters: LevelFilters) -> Iterator[tuple[int, list[Tensor]]]:
    """Yield strips from the top down: each one's row of cells, and its maps of (samples, 2 × units, rows, columns).

    For a whitened patch z, a rectified response u and the angle θ from z to the nearest unit, the maps are u, the
    cosine u / ‖z‖, the novelty u · sin⁸ θ, and the square of the cosine's excess over the threshold.
    """
    height = max(1, STRIP_POSITIONS * STRIDE // level.shape[3])
    for cell, (top, bottom) in enumerate(pairwise(cell_edges(pooled_shape(level.shape[2:])[0]))):
        for row in range(top, bottom, height):
            end = padded_side(min(row + height, bottom) + SECOND_SIZE - 1)
            z = F.conv2d(first_layer(level[:, :, row * STRIDE : end], filters), filters.basis, filters.basis_bias)
            u = rectify(F.conv2d(z, filters.second), 0, 1)
            cosine = u / (z.square().sum(1, keepdim=True) + LENGTH_FLOOR).sqrt()
            novelty = u * (1 - cosine.amax(1, keepdim=True).square()) ** 4
            yield cell, [u, cosine, novelty, (cosine - THRESHOLD).relu().square()]


def cell_summaries(x: Tensor, factors: Shape, filters: LevelFilters) -> Tensor:
    """Return the maxima of `second_layer`'s first three maps and the sum of its last, in each cell of one level:
    (samples, GRID, GRID, SUMMARIES, 2 × units)."""

    def reduced(stack: Tensor, axis: int) -> Tensor:
        return torch.cat([stack[:, :-1].amax(axis), stack[:, -1:].sum(axis)], 1)

    rows: list[list[Tensor]] = [[] for _ in range(GRID)]
    edges = cell_edges(pooled_shape(x.shape[2:], factors)[1])
    for cell, (*peaked, summed) in second_layer(shrink(x, factors), filters):
        columns = torch.stack([*(each.amax(2) for each in peaked), summed.sum(2)], 1)
        rows[cell].append(torch.stack([reduced(columns[..., left:right], 3) for left, right in pairwise(edges)], 2))
    return torch.stack([reduced(torch.stack(strips, 2), 2) for strips in rows], 1).transpose(2, 3)


def crop(x: Tensor, margins: tuple[int, ...]) -> Tensor:
    """Drop `margins` cells from both ends of each spatial axis."""
    return x[(..., *[slice(margin, -margin or None) for margin in margins])]


def split(x: Tensor, groups: int) -> list[Tensor]:
    """Equal runs of channels."""
    return list(x.chunk(groups, dim=1))


def concatenate(maps: list[Tensor]) -> Tensor:
    """Along the channels."""
    return torch.cat(maps, dim=1)


def average(a: Tensor, b: Tensor) -> Tensor:
    return (a + b) / 2


def flatten(x: Tensor) -> Tensor:
    return x.flatten(1)


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """x W, with W as (features, outputs)."""
    return x @ weight


def linear_update(weight: Tensor, x: Tensor, change: Tensor) -> None:
    """W ← W + xᵀ change, in place."""
    weight.addmm_(x.T, change)


def add_gram(panels: list[Tensor], x: Tensor, sign: int) -> None:
    """A ← A ± xᵀx, where each panel holds a run of A's rows, from column 0 to the end of its diagonal block.

    A back end may first round x, in place.
    """
    for panel in panels:
        columns = x[:, : panel.shape[1]]
        panel.addmm_(columns[:, -len(panel) :].T, columns, alpha=sign)
