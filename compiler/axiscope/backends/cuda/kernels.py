"""CUDA kernels, made with no GPU at hand."""

from dataclasses import dataclass, replace
from functools import lru_cache

from axiscope.codegen.nvptx import dynamic_bytes, emit_gpu_module
from axiscope.kernels.gpu_schedule import Gpu, GpuSchedule
from axiscope.kernels.gpu_strategy import lowered
from axiscope.kernels.in_place import over
from axiscope.kernels.loop_ir import GpuNest
from axiscope.kernels.online.gpu_schedule import GpuOnlineSchedule
from axiscope.targets.backend import Kernel

# The limits that an A100 and an H100 share, and the processors of an H100.
GPU = Gpu(
    max_threads=1024,
    max_shared_bytes=163 * 1024,
    max_registers=255,
    vector_bytes=16,
    warp=32,
    has_tensor_cores=True,
    processors=132,
)
_REGISTERS = 65536  # of one processor


@dataclass(frozen=True, eq=False)
class CudaKernel(Kernel):
    """The source is LLVM IR for NVPTX."""

    schedule: GpuSchedule
    nest: GpuNest

    @property
    def reads(self) -> frozenset[int]:
        return _reads(self.schedule, self.nest)

    @property
    def dynamic_bytes(self) -> int:
        return dynamic_bytes(self.nest)

    def within(self, shared_bytes: int) -> "CudaKernel":
        """This kernel, with a shorter pipeline if a GPU has too little shared memory for it."""
        if self.dynamic_bytes <= shared_bytes or self.schedule.stages <= 2:
            return self
        shorter = kernels_of(replace(self.schedule, finish=None, sorting=None).stage(self.schedule.stages - 1))[0]
        return shorter.overwriting(self.nest.overwritten).within(shared_bytes)

    def overwriting(self, operand: int | None) -> "CudaKernel":
        is_same = operand == self.nest.overwritten
        return self if is_same else _emitted(self.schedule, over(self.nest, operand))


def _reads(schedule: GpuSchedule, nest: GpuNest) -> frozenset[int]:
    return frozenset(load.operand for load in schedule.form.loads if load.operand != nest.overwritten)


def _emitted(schedule: GpuSchedule, nest: GpuNest) -> CudaKernel:
    # Blocks that share a processor hide each other's barriers. Told nothing, ptxas may spend that on registers.
    registers = schedule.threads * (128 if schedule.registers <= 128 else 256)
    resident = max(_REGISTERS // registers, 1) if schedule.stages else 0
    if isinstance(schedule, GpuOnlineSchedule):  # told nothing, ptxas may spill a little to fit one more block
        resident = 1
    source = emit_gpu_module(nest, sorted(_reads(schedule, nest)), resident)
    return CudaKernel(schedule.form, source, schedule, nest)


@lru_cache(maxsize=1 << 10)
def kernels_of(schedule: GpuSchedule) -> tuple[CudaKernel, ...]:
    return tuple(_emitted(*pair) for pair in lowered(schedule))
