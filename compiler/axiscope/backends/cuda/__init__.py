"""The `cuda` target: NVIDIA GPUs, through LLVM's NVPTX back end and pycuda. Importing it loads neither."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from axiscope.backends.cuda.device import CudaDevice, attached
from axiscope.backends.cuda.kernels import GPU, CudaKernel, kernels_of
from axiscope.codegen.elementary import MISSING_IN_FLOAT64
from axiscope.ir.expression import Apply, walk
from axiscope.ir.form import Form
from axiscope.kernels.gpu_schedule import GpuSchedule
from axiscope.kernels.gpu_spaces import gpu_space
from axiscope.kernels.gpu_strategy import IMPLEMENTATIONS
from axiscope.kernels.loop_printer import nest_text
from axiscope.kernels.replaying import replay_on_gpu
from axiscope.targets.backend import Backend, Device, Kernel, Workload
from axiscope.targets.space import DesignSpace, Trace

MAX_OPERANDS = 400  # a launch has room for 512 addresses, and fusion may add some


def _schedule(implementation: str, workload: Workload) -> GpuSchedule | None:
    return IMPLEMENTATIONS[implementation](workload, GPU)


class CudaBackend(Backend):
    keys = ("cuda", "gpu")
    has_own_memory = True

    def __init__(self) -> None:
        self.implementations = {name: partial(_schedule, name) for name in IMPLEMENTATIONS}

    def limits(self) -> Mapping[str, int]:
        return {
            "max_threads_per_block": GPU.max_threads,
            "max_shared_memory_per_block": GPU.max_shared_bytes,
            "max_blocks": GPU.max_blocks,
            "max_registers_per_thread": GPU.max_registers,
            "max_vector_bytes": GPU.vector_bytes,
            "thread_warp_size": GPU.warp,
        }

    def refusal(self, op: str, form: Form) -> str | None:
        if len(form.operands) > MAX_OPERANDS:
            return f"a kernel reads at most {MAX_OPERANDS} tensors"
        functions = (part.function for part in walk(form.body) if isinstance(part, Apply) and part.dtype == "float64")
        return next((f"it has no `{name}` for float64" for name in functions if name in MISSING_IN_FLOAT64), None)

    def kernels(self, schedule: Any) -> Sequence[Kernel]:
        return kernels_of(schedule)

    def overwriting(self, kernel: Kernel, operand: int) -> Kernel:
        assert isinstance(kernel, CudaKernel)
        return kernel.overwriting(operand)

    def replay(self, workload: Workload, trace: Trace) -> GpuSchedule:
        return replay_on_gpu(workload.form, GPU, trace)

    def design_space(self, workload: Workload) -> DesignSpace:
        return gpu_space(workload, GPU)

    def listing(self, kernel: Kernel) -> dict[str, str]:
        from axiscope.codegen.ptx import compile_to_ptx, find_ptxas, ptxas_report

        assert isinstance(kernel, CudaKernel)
        nest, (optimized, ptx) = kernel.nest, compile_to_ptx(kernel.source)
        texts = {"loops": nest_text(nest), "schedule": str(kernel.schedule), "llvm": optimized, "asm": ptx}
        if find_ptxas():
            launch = f"{nest.tasks} blocks of {nest.threads} threads, {kernel.dynamic_bytes} bytes dynamic smem"
            with ThreadPoolExecutor() as pool:
                texts["report"] = "\n".join([launch, *pool.map(partial(ptxas_report, ptx), ("sm_80", "sm_90"))])
        return texts

    def attached(self) -> list[dict[str, Any]]:
        return attached()

    def open(self, number: int, threads: int) -> Device:
        return CudaDevice(number)
