"""Which processes make up the job, and which rows are each one's."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import numpy as np

from plastica.errors import InputError

LOST = "another process of this job has stopped; mend what stopped it, then repeat the command with --resume"
_group = ContextVar("group", default=(0, 1))


def rank() -> int:
    return _group.get()[0]


def world_size() -> int:
    return _group.get()[1]


def is_main_process() -> bool:
    return rank() == 0


def local_rank() -> tuple[int, int]:
    """Return this process's rank on its machine, and the number of processes there."""
    if world_size() == 1:
        return 0, 1
    return int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def single_process(wanted: bool = True) -> Any:
    """Inside this block, if it is `wanted`, the process does all the work itself."""
    return _group.set((0, 1) if wanted else _group.get())


@contextmanager
def _batch_scheduling() -> Iterator[None]:
    """Threads that start in this block wait for a core when they wake. Gloo's would otherwise push aside the thread
    whose lock they need, and spin for its whole time slice: with every core busy, that triples a message's time."""
    changed = False
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            changed = True
    try:
        yield
    finally:
        if changed:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@contextmanager
def process_group(cuda: bool) -> Iterator[None]:
    """Join the `torchrun` job that the environment describes, if there is one."""
    if "RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    import torch.distributed as dist

    # Optimisers load this module, whose default arguments keep any group that exists by then. The group's threads
    # would outlive it, and abort the process as it exits.
    import torch.distributed.nn.functional  # noqa: F401

    def stopped(*_: object) -> None:
        raise InputError("the job was stopped, or lost one of its processes; repeat the command with --resume")

    earlier = signal.signal(signal.SIGTERM, stopped)
    try:
        with _batch_scheduling():
            dist.init_process_group("cpu:gloo,cuda:nccl" if cuda else "gloo")
        with _group.set((dist.get_rank(), dist.get_world_size())):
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


def shard(count: int) -> slice:
    """Return this process's slice of `count` rows."""
    return slice(-(-count * rank() // world_size()), -(-count * (rank() + 1) // world_size()))


def shard_sizes(count: int) -> list[int]:
    """Return how many of `count` rows each process gets."""
    return np.diff(-(-count * np.arange(world_size() + 1) // world_size())).tolist()
