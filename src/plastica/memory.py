"""Refuses work that cannot fit in memory, before it starts."""

from contextlib import suppress
from pathlib import Path

import psutil

from plastica.errors import InputError

CONTROL_GROUP_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def available() -> int:
    """The bytes that this process may still take, under the machine's, its container's and its own limits."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    for file in CONTROL_GROUP_LIMITS:
        with suppress(OSError, ValueError):
            room.append(int(Path(file).read_text()) - used.rss)
    if psutil.LINUX:
        caps = (process.rlimit(psutil.RLIMIT_AS)[0], used.vms), (process.rlimit(psutil.RLIMIT_DATA)[0], used.data)
        room += [cap - taken for cap, taken in caps if cap != psutil.RLIM_INFINITY]
    return min(room)


def require(size: float, work: str, remedy: str) -> None:
    if size > 2**26 and size > (room := available()):
        raise InputError(
            f"{work} needs about {size / 1e9:,.1f} GB of memory, and {room / 1e9:,.1f} GB is free; {remedy}"
        )
