"""Sums and rows that pass between the processes. A message costs as much as a small layer's step, so they are few."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plastica.ranks.objects import each
from plastica.ranks.team import alone, rank, share, shares, size

MOST_BUNDLED = 2**16
"""A tensor of more values is worth a message of its own."""


def total(tensor: Any) -> Any:
    """The sum over the processes. It may take the tensor's place."""
    if size() == 1:
        return tensor
    import torch.distributed as dist

    dist.all_reduce(tensor := tensor.contiguous())
    return tensor


def totals(tensors: list[Any]) -> list[Any]:
    """The `total` of each. The small ones travel together, in float64."""
    if size() == 1:
        return tensors
    import torch

    small = [own.flatten().double() for own in tensors if own.numel() <= MOST_BUNDLED]
    sums = iter(total(torch.cat(small)).split(list(map(len, small))) if small else ())
    return [next(sums).view(own.shape).to(own) if own.numel() <= MOST_BUNDLED else total(own) for own in tensors]


def joined(rows: Any, counts: list[int] | None = None) -> Any:
    """Every process's rows, one after another: of a tensor, an array, a sparse map or a list of those."""
    if size() == 1:
        return rows
    import torch
    import torch.distributed as dist

    if isinstance(rows, list):
        return [joined(part, counts) for part in rows]
    counts = counts or each(len(rows))
    if hasattr(rows, "with_rows"):
        return _at_once(rows.with_rows, lambda arrays: _joined_arrays(arrays, counts))
    if isinstance(rows, np.ndarray):
        return joined(torch.from_numpy(rows), counts).numpy()
    parts = rows.new_empty(size(), max(counts), *rows.shape[1:])
    if min(counts) == max(counts):
        dist.all_gather(list(parts), rows.contiguous())
        return parts.flatten(0, 1)
    parts[rank(), : len(rows)] = rows
    dist.all_gather(list(parts), parts[rank()].clone())
    return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])


def _joined_arrays(arrays: list[np.ndarray], counts: list[int]) -> list[np.ndarray]:
    """They travel side by side, as bytes."""
    columns = [np.ascontiguousarray(own).reshape(len(own), math.prod(own.shape[1:])).view(np.uint8) for own in arrays]
    ends = np.cumsum([column.shape[1] for column in columns])
    parts = np.split(joined(np.hstack(columns), counts), ends[:-1], axis=1)
    return [part.copy().view(own.dtype).reshape(-1, *own.shape[1:]) for part, own in zip(parts, arrays, strict=True)]


def _at_once[Value](mapped: Callable[[Callable[[Any], Any]], Value], change: Callable[[list[Any]], list[Any]]) -> Value:
    """`mapped` applies a function to each array of something. Here `change` gets them all in one list, each once."""
    found: dict[int, Any] = {}
    mapped(lambda own: found.setdefault(id(own), own))
    changed = dict(zip(found, change(list(found.values())), strict=True))
    return mapped(lambda own: changed[id(own)])


def pooled(statistics: list[Any]) -> list[Any]:
    """The `statistics` of all the processes' shares of one batch.

    Each has a method `mapped`, which applies a function to its parts. Tensors are sums, and add up. NumPy arrays have
    a row for each sample, and are joined.
    """
    if size() == 1:
        return statistics
    import torch

    def exchanged(parts: list[Any]) -> list[Any]:
        arrays = [own for own in parts if isinstance(own, np.ndarray)]
        counts = [len(arrays[0]) * (torch.arange(size()) == rank())] if arrays else []
        sums = totals([own for own in parts if isinstance(own, torch.Tensor)] + counts)
        rows, added = iter(_joined_arrays(arrays, sums.pop().tolist()) if arrays else ()), iter(sums)
        return [next(rows if isinstance(own, np.ndarray) else added) for own in parts]

    return _at_once(lambda change: [own.mapped(change) for own in statistics], exchanged)


def by_rows[Value](function: Callable[[slice], Value], count: int) -> Value:
    """`function` of all `count` rows, of which each process computes its share."""
    own, shared = share(count), count >= size()
    with alone():
        result = function(own if shared else slice(0, count))
    return joined(result, shares(count)) if shared else result
