"""The `cuda` target: NVIDIA GPUs, through LLVM's NVPTX back end and pycuda."""

from collections.abc import Sequence
from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.targets.backend import Backend, Device, Kernel


class CudaBackend(Backend):
    keys = ("cuda", "gpu")
    has_own_memory = True

    def __init__(self) -> None:
        self.implementations = {"naive": lambda workload: workload}

    def kernels(self, schedule: Any) -> Sequence[Kernel]:
        raise AxiscopeError("CUDA kernels are not built yet.")

    def listing(self, kernel: Kernel) -> dict[str, str]:
        return {}

    def attached(self) -> list[dict[str, Any]]:
        raise AxiscopeError("CUDA kernels are not built yet.")

    def open(self, number: int, threads: int) -> Device:
        raise AxiscopeError("CUDA kernels are not built yet.")
