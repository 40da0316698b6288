"""The Numba back end, for float32 on a processor. Each function computes what its namesake in `reference` does.

Winners become `Sparse` maps and stay so from layer to layer. Plain copies are NumPy's, because torch's threads keep
spinning after an operation and would slow the kernel that follows.
"""

import math

import numpy as np
import torch
from torch import Tensor

from plastica.kernels import reference
from plastica.kernels.cpu import (
    dense_input,
    dense_linear,
    graded,
    halving,
    rearrange,
    sparse_linear,
    sparse_responses,
    sparse_winners,
    update,
    winograd,
)
from plastica.kernels.cpu.graded_gradient import RectifiedPool
from plastica.kernels.cpu.gram import add_gram as add_gram
from plastica.kernels.cpu.pyramid import cell_summaries as cell_summaries
from plastica.kernels.cpu.pyramid import shrink as shrink
from plastica.kernels.cpu.separable import smooth_pool as smooth_pool
from plastica.kernels.cpu.sparse_linear import thin as thin
from plastica.kernels.cpu.tallies import tallies as tallies
from plastica.kernels.cpu.update import WonPatches
from plastica.kernels.cpu.update import move as move
from plastica.kernels.sparse import Sparse
from plastica.kernels.window import Smoothing, Window

type Map = Tensor | Sparse


def responses(x: Map, weight: Tensor, window: Window, bias: Tensor | None = None) -> Tensor:
    if isinstance(x, Sparse):
        u = sparse_responses.responses(x, weight, window)
        return u if bias is None else u.add_(bias.view(-1, *[1] * len(x.grid)))
    if bias is None and min(weight.shape[:2]) >= 64 and winograd.suits(x, weight, window):
        return winograd.convolve(x, weight, window.padding[0])
    return graded.responses(x, weight, window, bias)


def convolve(x: Tensor, weight: Tensor, window: Window, inhibited: bool) -> Tensor:
    weight = weight - weight.mean(0) if inhibited else weight
    if winograd.suits(x, weight, window):
        return winograd.convolve(x, weight, window.padding[0])
    if x.ndim == 4:
        # The output takes the filters' layout, even from a grey input, whose own is ambiguous. So is that of the
        # filters' gradient, which the view brings back to the strides that DistributedDataParallel expects.
        weight = weight.flatten().view_as(weight).clone(memory_format=torch.channels_last)
    return reference.responses(x, weight, window)


def rectified_pool(
    x: Tensor, weight: Tensor, window: Window, threshold: float, power: int, smoothing: Smoothing
) -> Tensor:
    """It can be differentiated once."""
    compute = graded.rectified_pool
    if torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad):
        pointwise = {*window.size, *window.stride} == {1} and not any(window.padding)
        compute = RectifiedPool.apply if pointwise else reference.rectified_pool
    return compute(x, weight, window, threshold, power, smoothing)


def winners(x: Map, weight: Tensor, window: Window, biases: Tensor) -> Tensor:
    rows = np.ascontiguousarray(biases.numpy())
    if isinstance(x, Sparse):
        won = sparse_winners.winners(x, reference.rivals(weight, biases), window, rows)
    else:
        won = dense_input.winners(x, weight, window, rows)
    return torch.from_numpy(won.reshape(len(rows), len(x), *window.output(tuple(x.shape[2:]))))


def count_wins(won: Tensor, units: int) -> Tensor:
    return torch.from_numpy(update.count_wins(won.numpy().ravel(), units))


def patch_sums(x: Map, won: Tensor, window: Window, units: int) -> Tensor | WonPatches:
    flat = won.flatten(1).numpy()
    if isinstance(x, Sparse):
        return WonPatches(x, flat, window, units)
    return dense_input.patch_sums(x, flat, window, units)


def energy(x: Map) -> Tensor:
    if isinstance(x, Sparse):
        return torch.tensor(x.starts[:, -1].sum(dtype=np.float64))
    values = x.detach().numpy().ravel("K").reshape(len(x), math.prod(x.shape[1:]))
    return torch.tensor(np.einsum("ij,ij->i", values, values).sum(dtype=np.float64))


def one_hot(won: Tensor, like: Tensor) -> Sparse:
    return rearrange.one_hot(won.numpy(), len(like))


def to_dense(x: Sparse) -> Tensor:
    return rearrange.to_dense(x)


def max_pool(x: Map, window: Window) -> Map:
    if isinstance(x, Sparse):
        return rearrange.unite(x, window, 0, x.channels)
    return halving.halve(x) if halving.suits(x, window) else reference.max_pool(x, window)


def crop(x: Map, margins: tuple[int, ...]) -> Map:
    return rearrange.select(x, margins, 0, x.channels) if isinstance(x, Sparse) else reference.crop(x, margins)


def split(x: Map, groups: int) -> list[Tensor] | list[Sparse]:
    if not isinstance(x, Sparse):
        return reference.split(x, groups)
    width = x.channels // groups
    return [rearrange.select(x, (0,) * len(x.grid), low, low + width) for low in range(0, x.channels, width)]


def concatenate(maps: list[Map]) -> Map:
    sparse = [x for x in maps if isinstance(x, Sparse)]
    if len(sparse) == len(maps):
        return rearrange.concatenate(sparse)
    arrays = [(to_dense(x) if isinstance(x, Sparse) else x).numpy(force=True) for x in maps]
    return torch.from_numpy(np.concatenate(arrays, axis=1))


def average(a: Map, b: Map) -> Map:
    if isinstance(a, Sparse) and isinstance(b, Sparse):
        return rearrange.average(a, b)
    total = a.to_dense().numpy() + b.to_dense().numpy()
    return torch.from_numpy(np.multiply(total, 0.5, out=total))


def flatten(x: Map) -> Map:
    return rearrange.flatten(x) if isinstance(x, Sparse) else dense_input.flatten(x)


def linear(x: Map, weight: Tensor) -> Tensor:
    return sparse_linear.linear(x, weight) if isinstance(x, Sparse) else dense_linear.linear(x, weight)


def linear_update(weight: Tensor, x: Map, change: Tensor) -> None:
    if isinstance(x, Sparse):
        sparse_linear.linear_update(weight, x, change)
    else:
        reference.linear_update(weight, x, change)
