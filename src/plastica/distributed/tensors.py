"""Sums and rows that pass between the processes. A message costs as much as a small layer's step, so they are few."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plastica.distributed.group import rank, shard, shard_sizes, single_process, world_size
from plastica.distributed.objects import all_gather_object
from plastica.errors import InputError

MAX_BUNDLED = 2**16
"""A tensor of more values is worth a message of its own."""


def all_reduce(tensor: Any) -> Any:
    """Return the sum of `tensor` over the processes. It may be overwritten."""
    if world_size() == 1:
        return tensor
    import torch.distributed as dist

    dist.all_reduce(tensor := tensor.contiguous())
    return tensor


def all_reduce_many(tensors: list[Any]) -> list[Any]:
    """Return `all_reduce` of each tensor. The small ones travel together, in float64."""
    if world_size() == 1:
        return tensors
    import torch

    small = [each.flatten().double() for each in tensors if each.numel() <= MAX_BUNDLED]
    sums = iter(all_reduce(torch.cat(small)).split(list(map(len, small))) if small else ())
    return [
        next(sums).view(each.shape).to(each) if each.numel() <= MAX_BUNDLED else all_reduce(each) for each in tensors
    ]


def all_gather(rows: Any, counts: list[int] | None = None) -> Any:
    """Concatenate every process's rows: of a tensor, an array, a sparse map or a list of those."""
    if world_size() == 1:
        return rows
    import torch
    import torch.distributed as dist

    if isinstance(rows, list):
        return [all_gather(part, counts) for part in rows]
    counts = counts or all_gather_object(len(rows))
    if hasattr(rows, "with_rows"):
        return _map_together(rows.with_rows, lambda arrays: _gather_arrays(arrays, counts))
    if isinstance(rows, np.ndarray):
        return all_gather(torch.from_numpy(rows), counts).numpy()
    parts = rows.new_empty(world_size(), max(counts), *rows.shape[1:])
    if min(counts) == max(counts):
        dist.all_gather(list(parts), rows.contiguous())
        return parts.flatten(0, 1)
    parts[rank(), : len(rows)] = rows
    dist.all_gather(list(parts), parts[rank()].clone())
    return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])


def _gather_arrays(arrays: list[np.ndarray], counts: list[int]) -> list[np.ndarray]:
    """Gather several arrays in one message, as bytes side by side."""
    columns = [np.ascontiguousarray(a).reshape(len(a), math.prod(a.shape[1:])).view(np.uint8) for a in arrays]
    ends = np.cumsum([column.shape[1] for column in columns])
    parts = np.split(all_gather(np.hstack(columns), counts), ends[:-1], axis=1)
    return [part.copy().view(a.dtype).reshape(-1, *a.shape[1:]) for part, a in zip(parts, arrays, strict=True)]


def _map_together(map_arrays: Callable[[Any], Any], change: Callable[[list[Any]], list[Any]]) -> Any:
    """Like `map_arrays(f)`, which applies f to each array of something, but `change` gets them all in one list."""
    found: dict[int, Any] = {}
    map_arrays(lambda array: found.setdefault(id(array), array))
    changed = dict(zip(found, change(list(found.values())), strict=True))
    return map_arrays(lambda array: changed[id(array)])


def all_reduce_statistics(statistics: Any) -> Any:
    """Sum the statistics of every process's shard of one batch, in two messages but for large sums.

    Tensors and numbers are added, also inside tuples, lists, dictionaries and dataclasses. Anything with a method
    `with_rows` has a row for each sample, and is gathered.
    """
    if world_size() == 1:
        return statistics
    import torch
    from torch.utils._pytree import tree_map

    def walk(value: Any, on_sum: Callable[[Any], Any], on_rows: Callable[[np.ndarray], np.ndarray]) -> Any:
        def leaf(part: Any) -> Any:
            if hasattr(part, "with_rows"):
                return part.with_rows(on_rows)
            if dataclasses.is_dataclass(part) and not isinstance(part, type):
                return dataclasses.replace(part, **walk(vars(part), on_sum, on_rows))
            if isinstance(part, int | float):
                return type(part)(on_sum(torch.tensor(part, dtype=torch.float64, device=device)))
            if part is None or isinstance(part, torch.Tensor):
                return None if part is None else on_sum(part)
            raise InputError(f"statistics of type {type(part).__name__} cannot be summed across processes; use tensors")

        return tree_map(leaf, value)

    sums, rows = list[Any](), dict[int, np.ndarray]()
    device = "cuda" if torch.cuda.is_initialized() else "cpu"
    walk(statistics, lambda part: sums.append(part) or part, lambda part: rows.setdefault(id(part), part))  # type: ignore[func-returns-value]
    if rows:
        sums.append(len(next(iter(rows.values()))) * (torch.arange(world_size(), device=device) == rank()))
    totals = all_reduce_many(sums)
    gathered = dict(zip(rows, _gather_arrays(list(rows.values()), totals.pop().tolist()), strict=True)) if rows else {}
    return walk(statistics, lambda _: totals.pop(0), lambda part: gathered[id(part)])


def map_shards[Value](function: Callable[[slice], Value], count: int) -> Value:
    """Return `function` of all `count` rows, of which each process computes its shard."""
    local, shared = shard(count), count >= world_size()
    with single_process():
        result = function(local if shared else slice(0, count))
    return all_gather(result, shard_sizes(count)) if shared else result
