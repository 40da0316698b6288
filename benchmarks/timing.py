"""What the benchmarks share."""

import platform
import statistics
import time

import llvmlite.binding
import torch


def seconds(function, repeats):
    """The median time of `function()`, after one call that warms it up."""
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def machine():
    processor = llvmlite.binding.get_host_cpu_name()
    return f"{platform.machine()} ({processor}), {torch.get_num_threads()} threads, torch {torch.__version__}"
