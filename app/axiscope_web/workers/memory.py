"""How much memory the machine has and a process holds, as Linux reports it. Elsewhere a process reads as empty.

What counts is memory that has been written to. LLVM, MPI and GPU drivers reserve far more address space than they use,
and weights that are mapped from a file cost nothing that the system cannot take back.
"""

import ctypes
import re
from contextlib import suppress
from pathlib import Path

import psutil

from axiscope.system.machine import HOST_MEMORY

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
M_MMAP_THRESHOLD, M_ARENA_MAX = -3, -8  # from glibc's malloc.h


def machine_bytes() -> int:
    """The machine's memory, or its container's share."""
    limits = (_read(path).strip() for path in CONTAINER_LIMITS)
    return min([HOST_MEMORY, *(int(limit) for limit in limits if limit.isdigit())])


def held_bytes(*processes: int) -> int:
    """What the processes hold together. They are taken to share their shared memory, as the ranks of a job do.

    psutil is of no use here: it counts shared memory and mapped files as one.
    """
    own = shared = 0
    for process in processes:
        sizes = {name: int(size) for name, size in re.findall(r"(\w+):\s+(\d+) kB", _read(f"/proc/{process}/status"))}
        own += sizes.get("RssAnon", 0) + sizes.get("VmSwap", 0)
        shared = max(shared, sizes.get("RssShmem", 0))
    return (own + shared) * 1024


def family(process: int) -> list[int]:
    """A process and all its descendants."""
    try:
        return [process, *(child.pid for child in psutil.Process(process).children(recursive=True))]
    except psutil.NoSuchProcess:
        return [process]


def volunteer_to_be_killed() -> None:
    """If the machine runs out of memory all the same, the system ends this process or its children, not the server."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def give_freed_memory_back() -> None:
    """By default glibc has several heaps for many threads, and each keeps room for the largest answers it has seen."""
    with suppress(AttributeError):  # another C library
        set_option = ctypes.CDLL(None).mallopt
        set_option(M_ARENA_MAX, 1)
        set_option(M_MMAP_THRESHOLD, 128 * 1024)


def _read(path: str) -> str:
    """Nothing, for a process that has just ended or a system with no such file."""
    try:
        return Path(path).read_text("latin-1")
    except OSError:
        return ""
