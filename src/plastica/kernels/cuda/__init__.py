"""The Triton back end, for float32 on a GPU. Each function computes what its namesake in `reference` does.

Winners become `Slots` and stay so from layer to layer. What is not defined here is the reference's, on dense maps.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from plastica.errors import extra
from plastica.kernels import reference
from plastica.kernels.slots import EMPTY, Slots
from plastica.kernels.window import Smoothing, Window

with extra("gpu"):
    from plastica.kernels.cuda import dense_input, gather, tiles, update
    from plastica.kernels.cuda.update import move as move

CHANNELS_PER_SLOT = 64
"""With at least this many, a binary map's responses are gathered; with fewer, tensor cores multiply its zeros sooner.
It is an estimate from bandwidths; benchmarks/gpu.py times both ways."""
MOST_POOLING_WEIGHTS = 2**24


def __getattr__(name: str) -> Callable[..., Any]:
    plain = getattr(reference, name)
    return lambda *arguments: plain(*map(_dense, arguments))


def _dense(x: Any) -> Any:
    return x.to_dense() if isinstance(x, Slots) else x


def _gathers(x: Slots) -> bool:
    return x.channels >= CHANNELS_PER_SLOT * x.index.shape[-1]


def responses(x: Tensor | Slots, weight: Tensor, window: Window, bias: Tensor | None = None) -> Tensor:
    if isinstance(x, Tensor) or not _gathers(x):
        return reference.responses(_dense(x), weight, window, bias)
    u = gather.sum_rows(x, weight, window, None)
    return (u if bias is None else u.add_(bias)).view(len(x), *window.output(x.shape[2:]), -1).movedim(-1, 1)


def winners(x: Tensor | Slots, weight: Tensor, window: Window, biases: Tensor) -> Tensor:
    weight = reference.rivals(weight, biases)
    if isinstance(x, Slots) and _gathers(x):
        won = gather.sum_rows(x, weight, window, biases)
    else:
        won = dense_input.winners(x if isinstance(x, Tensor) else x.to_dense(torch.float16), weight, window, biases)
    return won.view(len(biases), len(x), *window.output(tuple(x.shape[2:])))


def patch_sums(x: Tensor | Slots, won: Tensor, window: Window, units: int) -> Tensor:
    if isinstance(x, Slots):
        return update.binary_sums(x, won, window, units)
    return update.dense_sums(x, won, window, units)


def rectified_pool(
    x: Tensor, weight: Tensor, window: Window, threshold: float, power: int, smoothing: Smoothing
) -> Tensor:
    fits = math.prod(smoothing.grid) * math.prod(x.shape[2:]) <= MOST_POOLING_WEIGHTS
    return (dense_input if fits else reference).rectified_pool(x, weight, window, threshold, power, smoothing)


def count_wins(won: Tensor, units: int) -> Tensor:
    return reference.count_wins(won.long(), units)


def energy(x: Tensor | Slots) -> Tensor:
    return (x.index != EMPTY).sum(dtype=torch.float32) if isinstance(x, Slots) else reference.energy(x)


def one_hot(won: Tensor, like: Tensor) -> Slots:
    return Slots(won[..., None], len(like))


def max_pool(x: Tensor | Slots, window: Window) -> Tensor | Slots:
    """The union of the slots in each window. Sorting brings the repeats together."""
    if isinstance(x, Tensor):
        return reference.max_pool(x, window)
    index = x.by_cell()[:, tiles.cells_of(x.shape[2:], window, x.index.device)].flatten(2).sort().values
    index[..., 1:].masked_fill_(index[..., 1:] == index[..., :-1], EMPTY)
    return Slots(index.view(len(x), *window.output(x.shape[2:]), -1), x.channels)


def crop(x: Tensor | Slots, margins: tuple[int, ...]) -> Tensor | Slots:
    if isinstance(x, Tensor):
        return reference.crop(x, margins)
    return Slots(reference.crop(x.index, (*margins, 0)), x.channels)


def concatenate(maps: list[Any]) -> Tensor | Slots:
    if not all(isinstance(x, Slots) for x in maps):
        return reference.concatenate(list(map(_dense, maps)))
    starts = [sum(x.channels for x in maps[:place]) for place in range(len(maps) + 1)]
    parts = [torch.where(x.index == EMPTY, EMPTY, x.index + start) for x, start in zip(maps, starts, strict=False)]
    return Slots(torch.cat(parts, -1), starts[-1])
