"""Work that is shared among the processes of one `torchrun` job.

Every process runs the same program and holds the same model. Each computes its share of a batch, and the shares are
summed or joined. Outside `together`, all of this does what a single process would, and torch is not imported.
"""

import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from plastica.errors import InputError

Value = TypeVar("Value")
LOST = "another process of this job has stopped; mend what stopped it, then repeat the command with --resume"
_team = ContextVar("team", default=(0, 1))


def rank() -> int:
    return _team.get()[0]


def size() -> int:
    return _team.get()[1]


def on_this_machine() -> tuple[int, int]:
    """This process's place among those of its machine, and their number."""
    if size() == 1:
        return 0, 1
    return int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))


@contextmanager
def _as(team: tuple[int, int]) -> Iterator[None]:
    token = _team.set(team)
    try:
        yield
    finally:
        _team.reset(token)


def alone(wanted: bool = True) -> Any:
    """Inside this block, if it is `wanted`, the process does all the work itself."""
    return _as((0, 1) if wanted else _team.get())


@contextmanager
def together(cuda: bool) -> Iterator[None]:
    """Joins the job that the environment describes, if it describes one."""
    if "RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    import torch.distributed as dist

    def stopped(*_: object) -> None:
        raise InputError("the job was stopped, or lost one of its processes; repeat the command with --resume")

    earlier = signal.signal(signal.SIGTERM, stopped)
    try:
        dist.init_process_group("cpu:gloo,cuda:nccl" if cuda else "gloo")
        with _as((dist.get_rank(), dist.get_world_size())):
            yield
        dist.destroy_process_group()
    except RuntimeError as error:
        # Gloo's errors have no class of their own.
        if not isinstance(error, dist.DistError) and "gloo" not in str(error):
            raise
        lost = InputError(LOST)
        lost.add_note(str(error).splitlines()[0])
        raise lost from error
    finally:
        signal.signal(signal.SIGTERM, earlier)


def share(count: int) -> slice:
    """This process's run of `count` rows."""
    return slice(-(-count * rank() // size()), -(-count * (rank() + 1) // size()))


def first(value: Value) -> Value:
    """The first process's `value`."""
    if size() == 1:
        return value
    import torch.distributed as dist

    dist.broadcast_object_list(box := [value], 0)
    return box[0]


def each(value: Value) -> list[Value]:
    """Every process's `value`."""
    if size() == 1:
        return [value]
    import torch.distributed as dist

    dist.all_gather_object(values := [value] * size(), value)
    return values


def in_turns(own: Iterable[Value], count: int) -> Iterator[Value]:
    """All `count` results in order, where each process gives those at its rank and every `size()` places after."""
    own = iter(own)
    for done in range(0, count, size()):
        yield from each(next(own, None))[: count - done]  # type: ignore[misc]


def total(tensor: Any) -> Any:
    """The sum over the processes. It may take the tensor's place."""
    if size() == 1:
        return tensor
    import torch.distributed as dist

    dist.all_reduce(tensor := tensor.contiguous())
    return tensor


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
        return rows.with_rows(lambda part: joined(part, counts))
    if isinstance(rows, np.ndarray):
        return joined(torch.from_numpy(rows), counts).numpy()
    parts = rows.new_empty(size(), max(counts), *rows.shape[1:])
    parts[rank(), : len(rows)] = rows
    dist.all_gather(list(parts), parts[rank()].clone())
    if min(counts) == max(counts):
        return parts.flatten(0, 1)
    return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])


def by_rows(function: Callable[[slice], Value], count: int) -> Value:
    """`function` of all `count` rows, of which each process computes its share."""
    own, shared = share(count), count >= size()
    with alone():
        result = function(own if shared else slice(0, count))
    return joined(result, shares(count)) if shared else result


def shares(count: int) -> list[int]:
    """How many of `count` rows each process gets."""
    return np.diff(-(-count * np.arange(size() + 1) // size())).tolist()
