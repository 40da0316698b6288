"""Python objects that pass between the processes."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from plastica.ranks.team import alone, rank, size


def first[Value](value: Value) -> Value:
    """The first process's `value`."""
    if size() == 1:
        return value
    import torch.distributed as dist

    dist.broadcast_object_list(box := [value], 0)
    return box[0]


def each[Value](value: Value) -> list[Value]:
    """Every process's `value`."""
    if size() == 1:
        return [value]
    import torch.distributed as dist

    dist.all_gather_object(values := [value] * size(), value)
    return values


def in_turns[Value](own: Iterable[Value], count: int) -> Iterator[Value]:
    """All `count` results in order, where each process gives those at its rank and every `size()` places after."""
    own = iter(own)
    for done in range(0, count, size()):
        yield from each(next(own, None))[: count - done]  # type: ignore[misc]


def dealt(*tasks: Callable[[], Any]) -> list[Any]:
    """Every task's result. They are dealt out like cards, and each process does its own alone."""
    hand = tasks[rank() :: size()]
    with alone():
        results = [task() for task in hand]
    return list(in_turns(results, len(tasks)))
