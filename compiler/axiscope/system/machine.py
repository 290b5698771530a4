"""The size of this machine."""

import os
import platform
import re
from functools import cache
from pathlib import Path

HOST_MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


@cache
def processor_name() -> str:
    """Python knows the model's name on no platform, and Linux gives it only for some processors."""
    description = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.+)$", description.read_text(), re.MULTILINE) if description.exists() else None
    return found[1].strip() if found else f"{platform.machine()} CPU"


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
