"""Refuses work that cannot fit in memory, before it starts."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from plastica.errors import InputError

CONTROL_GROUPS, OWN_CONTROL_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _limit_files() -> Iterator[Path]:
    """Yield the files that may hold a limit: those of this process's control group, and of every group above it."""
    lines = OWN_CONTROL_GROUPS.read_text().splitlines() if OWN_CONTROL_GROUPS.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        for folder in (own := Path(group.lstrip("/"))), *own.parents:
            if not controllers:
                yield CONTROL_GROUPS / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield CONTROL_GROUPS / "memory" / folder / "memory.limit_in_bytes"


def available() -> int:
    """Return the bytes that this process may still take, under the limits of its machine, its job and its own."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    for file in _limit_files():
        with suppress(OSError, ValueError):
            room.append(int(file.read_text()) - used.rss)
    if psutil.LINUX:
        caps = (process.rlimit(psutil.RLIMIT_AS)[0], used.vms), (process.rlimit(psutil.RLIMIT_DATA)[0], used.data)
        room += [cap - taken for cap, taken in caps if cap != psutil.RLIM_INFINITY]
    return min(room)


def require(size: float, work: str, remedy: str) -> None:
    """Raise an `InputError` if `work` needs more than the free memory; `size` is in bytes."""
    if size > 2**26 and size > (room := available()):
        raise InputError(
            f"{work} needs about {size / 1e9:,.1f} GB of memory, and {room / 1e9:,.1f} GB is free; {remedy}"
        )
