"""Python objects that pass between the processes."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from plastica.distributed.group import rank, single_process, world_size


def broadcast[Value](value: Value) -> Value:
    """Return the main process's `value`."""
    if world_size() == 1:
        return value
    import torch.distributed as dist

    dist.broadcast_object_list(box := [value], 0)
    return box[0]


def all_gather_object[Value](value: Value) -> list[Value]:
    """Return every process's `value`."""
    if world_size() == 1:
        return [value]
    import torch.distributed as dist

    dist.all_gather_object(values := [value] * world_size(), value)
    return values


def interleave[Value](results: Iterable[Value], count: int) -> Iterator[Value]:
    """Yield all `count` results in order, where each process has computed `range(rank(), count, world_size())`."""
    results = iter(results)
    for done in range(0, count, world_size()):
        yield from all_gather_object(next(results, None))[: count - done]  # type: ignore[misc]


def run_tasks(*tasks: Callable[[], Any]) -> list[Any]:
    """Run each task on one of the processes, and return all the results."""
    local = tasks[rank() :: world_size()]
    with single_process():
        results = [task() for task in local]
    return list(interleave(results, len(tasks)))
