"""Runs GIL-free kernels on as many threads as torch uses.

Numba's own `parallel=True` resets torch's thread count and breaks after a fork, so the pool is ours.
"""

import math
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any

import numba
import numpy as np
import numpy.typing as npt
import torch

CACHE_LINE = 64
WORK_PER_THREAD = 200_000
"""Roughly the cycles that it takes to repay the waking of a thread."""
WORK_PER_TASK = 4_000_000

inlined: Callable[[Callable[..., Any]], Any] = numba.njit(
    forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use. The code is cached on disk, unless no folder can be written to."""
    compiled = numba.njit(function, nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


class _Crew:
    """Helper threads that wait for jobs. A step hands out a dozen, so futures would cost a tenth of a small one."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.size = 0

    def send(self, job: Callable[[], None], helpers: int) -> None:
        while self.size < helpers:
            self.size += 1
            threading.Thread(target=self._serve, name="plastica", daemon=True).start()
        for _ in range(helpers):
            self.jobs.put(job)

    def _serve(self) -> None:
        while True:
            self.jobs.get()()


_crew = cache(_Crew)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_crew.cache_clear)


def threads_for(cycles: float) -> int:
    return max(1, min(torch.get_num_threads(), int(cycles / WORK_PER_THREAD)))


def ranges(count: int, parts: int) -> list[tuple[int, int]]:
    """`range(count)` as at most `parts` even (first, last) runs."""
    parts = max(1, min(parts, count))
    return [(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def run[Task](function: Callable[[Task], None], tasks: Sequence[Task], threads: int) -> None:
    """Call `function` on every task. The caller works too, and a free thread takes the next task."""
    queue = iter(tasks)
    outcomes: SimpleQueue[BaseException | None] = SimpleQueue()

    def work() -> None:
        for task in queue:
            try:
                function(task)
                outcomes.put(None)
            except BaseException as error:
                outcomes.put(error)

    _crew().send(work, min(threads, len(tasks)) - 1)
    work()
    if errors := [error for _ in tasks if (error := outcomes.get())]:
        raise errors[0]


def run_ranges(function: Callable[..., None], count: int, cycles: float, *arguments: object) -> None:
    """Call `function(first, last, *arguments)` over `range(count)`, which costs about `cycles` in all.

    Long work is cut finer, so that a thread which starts late, or shares its core, does not hold up the rest.
    """
    threads = threads_for(cycles)
    parts = threads * (1 if threads == 1 else min(8, 1 + int(cycles / threads / WORK_PER_TASK)))
    run(lambda span: function(*span, *arguments), ranges(count, parts), threads)


_local = threading.local()


def scratch(name: str, shape: tuple[int, ...], dtype: npt.DTypeLike) -> np.ndarray:
    """This thread's reusable buffer of that name, aligned to a cache line. Its contents are arbitrary."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = vars(_local).get(name)
    if buffer is None or len(buffer) < size:
        raw = np.empty(size + CACHE_LINE, np.uint8)
        buffer = vars(_local)[name] = raw[-raw.ctypes.data % CACHE_LINE :][:size]
    return np.ndarray(shape, dtype, buffer)
