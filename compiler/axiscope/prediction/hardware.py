"""Hardware profiles for predicted time. `docs/sharding.md` gives their sources and the formulas."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from axiscope.system.machine import HOST_MEMORY

Rate = Annotated[float, Field(ge=1, le=1e30)]
Delay = Annotated[float, Field(ge=0, le=1e3)]


class Hardware(BaseModel):
    """Figures for one device, in bytes and seconds. Link rates are one way."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = "custom"
    flops: Rate
    memory_bytes: Rate
    memory_bandwidth: Rate
    link_bandwidth: Rate
    network_bandwidth: Rate | None = Field(None, description="Between nodes; by default the same as within one.")
    host_bandwidth: Rate = Field(25e9, description="Between the host's memory and an accelerator's.")
    devices_per_node: int = Field(8, ge=1, le=2**31)
    efficiency: float = Field(0.7, ge=1e-6, le=1, description="The share of `flops` that kernels reach.")
    kernel_seconds: Delay = Field(7e-6, description="The least time that an op takes.")
    latency_seconds: Delay = Field(1e-6, description="The time of one step of a ring, before any bytes.")


def _profile(name: str, flops: float, memory: float, bandwidth: float, link: float, **more: float) -> Hardware:
    figures = {"flops": flops, "memory_bytes": memory, "memory_bandwidth": bandwidth, "link_bandwidth": link}
    return Hardware.model_validate({"name": name, **figures, **more})


PROFILES = {
    profile.name: profile
    for profile in (
        _profile("h100", 989e12, 80e9, 3.35e12, 450e9, network_bandwidth=50e9),
        _profile("a100", 312e12, 80e9, 2.04e12, 300e9, network_bandwidth=25e9),
        _profile("tpu-v5e", 197e12, 16e9, 0.81e12, 45e9, devices_per_node=256),
        _profile("host", 100e9, HOST_MEMORY, 20e9, 10e9, kernel_seconds=1e-6),
    )
}
