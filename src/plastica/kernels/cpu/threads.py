"""Runs GIL-free kernels on as many threads as torch uses.

Numba's own `parallel=True` resets torch's thread count and breaks after a fork, so the pool is ours.
"""

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import numba
import numpy as np
import numpy.typing as npt
import torch

Task = TypeVar("Task")
CACHE_LINE = 64
WORK_PER_THREAD = 200_000
"""Roughly the cycles that it takes to repay the waking of a thread."""

kernel: Callable[[Callable[..., Any]], Any] = numba.njit(
    nogil=True, cache=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"}
)
inlined: Callable[[Callable[..., Any]], Any] = numba.njit(
    forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="plastica")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def threads_for(cycles: float) -> int:
    return max(1, min(torch.get_num_threads(), int(cycles / WORK_PER_THREAD)))


def ranges(count: int, parts: int) -> list[tuple[int, int]]:
    """`range(count)` as at most `parts` even (first, last) runs."""
    parts = max(1, min(parts, count))
    return list(pairwise(count * part // parts for part in range(parts + 1)))


def run(function: Callable[[Task], None], tasks: Sequence[Task], threads: int) -> None:
    """Call `function` on every task. The caller works too, and a free thread takes the next task."""
    queue = iter(tasks)

    def work() -> None:
        for task in queue:
            function(task)

    helpers = [_pool().submit(work) for _ in range(min(threads, len(tasks)) - 1)]
    try:
        work()
    finally:
        wait(started := [helper for helper in helpers if not helper.cancel()])
    for helper in started:
        helper.result()


def run_ranges(function: Callable[..., None], count: int, cycles: float, *arguments: object) -> None:
    """Call `function(first, last, *arguments)` over `range(count)`, which costs about `cycles` in all."""
    threads = threads_for(cycles)
    run(lambda span: function(*span, *arguments), ranges(count, threads), threads)


_local = threading.local()


def scratch(name: str, shape: tuple[int, ...], dtype: npt.DTypeLike) -> np.ndarray:
    """This thread's reusable buffer of that name, aligned to a cache line. Its contents are arbitrary."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = vars(_local).get(name)
    if buffer is None or len(buffer) < size:
        raw = np.empty(size + CACHE_LINE, np.uint8)
        buffer = vars(_local)[name] = raw[-raw.ctypes.data % CACHE_LINE :][:size]
    return buffer[:size].view(dtype).reshape(shape)
