"""Hardware profiles by name. Each file in `profiles` is what `axiscope calibrate` made of public measurements."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from axiscope.documents.hardware import Hardware
from axiscope.errors import AxiscopeError
from axiscope.prediction.host import measured_host
from axiscope.system.machine import HOST_MEMORY

GPUS = ("h100", "h200", "b200", "a100")
_FOLDER = Path(__file__).with_name("profiles")
_NOMINAL: list[dict[str, Any]] = [
    {
        "name": "tpu-v5e",
        "flops": 197e12,
        "memory_bytes": 16e9,
        "memory_bandwidth": 0.81e12,
        "link_bandwidth": 45e9,
        "devices_per_node": 256,
    },
    {
        "name": "host",
        "flops": 100e9,
        "memory_bytes": HOST_MEMORY,
        "memory_bandwidth": 20e9,
        "link_bandwidth": 10e9,
        "kernel_seconds": 1e-6,
    },
]
PROFILES = {name: Hardware.model_validate_json((_FOLDER / f"{name}.json").read_bytes()) for name in GPUS} | {
    figures["name"]: Hardware.model_validate(figures) for figures in _NOMINAL
}


def title_of(name: str) -> str:
    """A profile's name as its maker writes it."""
    return {"tpu-v5e": "TPU v5e", "host": "Host CPU"}.get(name, name.upper() if name in GPUS else name)


def profile_named(name: str) -> Hardware:
    """`host` is one nominal core until this machine has been measured."""
    if name not in PROFILES:
        raise AxiscopeError(f"There is no hardware profile `{name}`. There are {', '.join(PROFILES)}.")
    return (measured_host() if name == "host" else None) or PROFILES[name]


def with_base(figures: Mapping[str, Any]) -> Mapping[str, Any]:
    """The figures, and those of their `base` for any that are left out."""
    base = figures.get("base")
    return profile_named(base).model_dump(exclude={"name"}) | dict(figures) if isinstance(base, str) else figures
