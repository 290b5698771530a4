"""The hardware that runs can use, found without loading LLVM."""

import platform
import re
from pathlib import Path
from typing import Any

from axiscope.sharding.hardware import HOST_MEMORY, available_cores


def list_devices() -> list[dict[str, Any]]:
    cpu = {
        "target": "llvm",
        "name": _processor_name(),
        "architecture": platform.machine(),
        "cores": available_cores(),
        "memory_bytes": HOST_MEMORY,
    }
    return [cpu]


def _processor_name() -> str:
    """Python knows the model's name on no platform, and Linux gives it only for some processors."""
    description = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.+)$", description.read_text(), re.MULTILINE) if description.exists() else None
    return found[1].strip() if found else f"{platform.machine()} CPU"
