"""Hardware profiles for predicted time. They hold nominal figures, for dense bfloat16."""

from axiscope.documents.hardware import Hardware
from axiscope.system.machine import HOST_MEMORY


def _profile(name: str, flops: float, memory: float, bandwidth: float, link: float, **more: float) -> Hardware:
    figures = {"flops": flops, "memory_bytes": memory, "memory_bandwidth": bandwidth, "link_bandwidth": link}
    return Hardware.model_validate({"name": name, **figures, **more})


PROFILES = {
    profile.name: profile
    for profile in (
        _profile("h100", 989e12, 85.5e9, 3.35e12, 450e9, network_bandwidth=50e9, reserve_bytes=2e9),
        _profile("h200", 989e12, 150.8e9, 4.8e12, 450e9, network_bandwidth=50e9, reserve_bytes=2e9),
        _profile("b200", 2250e12, 192e9, 8e12, 900e9, network_bandwidth=50e9, reserve_bytes=2e9),
        _profile("a100", 312e12, 85.9e9, 2.04e12, 300e9, network_bandwidth=25e9, reserve_bytes=2e9),
        _profile("tpu-v5e", 197e12, 16e9, 0.81e12, 45e9, devices_per_node=256),
        _profile("host", 100e9, HOST_MEMORY, 20e9, 10e9, kernel_seconds=1e-6),
    )
}
