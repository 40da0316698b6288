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
def _patient_threads() -> Iterator[None]:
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
def together(cuda: bool) -> Iterator[None]:
    """Joins the job that the environment describes, if it describes one."""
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
        with _patient_threads():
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


def shares(count: int) -> list[int]:
    """How many of `count` rows each process gets."""
    return np.diff(-(-count * np.arange(size() + 1) // size())).tolist()
