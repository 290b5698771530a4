"""The `vulkan` target: the GPU schedules as WGSL, run through wgpu. Importing it does not load wgpu."""

import importlib.util
import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from axiscope.backends.vulkan.joining import has_room, joined
from axiscope.codegen.wgsl.emitter import MAX_BINDINGS, MAX_TENSOR_BYTES, Shader, emit_shader
from axiscope.codegen.wgsl.unrolling import MAX_TURNS, SURE_TO_FIT, within_limit
from axiscope.errors import AxiscopeError
from axiscope.ir.expression import walk
from axiscope.ir.form import Form
from axiscope.kernels.gpu_schedule import Gpu, GpuSchedule
from axiscope.kernels.gpu_spaces import gpu_space
from axiscope.kernels.gpu_strategy import IMPLEMENTATIONS, lowered, naive
from axiscope.kernels.in_place import over
from axiscope.kernels.loop_printer import nest_text
from axiscope.kernels.online.gpu_schedule import GpuOnlineSchedule
from axiscope.kernels.replaying import replay_on_gpu
from axiscope.kernels.schedule import require
from axiscope.targets.backend import Backend, Device, Kernel, Workload
from axiscope.targets.space import DesignSpace, Postprocessor, Trace

# Kernels are made with no hardware, so they ask only for what every desktop driver gives.
GPU = Gpu(max_threads=256, max_shared_bytes=32768, max_blocks=2**30, vector_bytes=16, processors=32)

Implementation = Callable[[Workload, Gpu], GpuSchedule | None]


def _terms(form: Form) -> int:
    """How many steps the reductions take for one element of the result."""
    loops = ((each.variables | set(each.loops)) - set(form.loops) for each in form.reductions)
    return sum(math.prod(loop.extent for loop in nested) for nested in loops)


class Joined(NamedTuple):
    """A schedule, and those of the kernels that first join its operands where there are too many to bind."""

    joins: list[GpuSchedule]
    main: GpuSchedule

    @property
    def trace(self) -> Trace:
        return self.main.trace


def _is_too_long(schedule: GpuSchedule) -> bool:
    is_long = schedule.count("serial") * (_terms(schedule.form) + 1) > SURE_TO_FIT
    # A loop whose ends are found at run time cannot be unrolled.
    is_long |= isinstance(schedule, GpuOnlineSchedule) or bool(schedule.sorting)
    return is_long and any(within_limit(nest.body) is None for _, nest in lowered(schedule))


def _fitting(implementation: Implementation, workload: Workload) -> Joined | None:
    """None if the implementation does not suit, or if a thread's loops would be too long."""
    *joins, form = joined(workload.form)
    schedule = implementation(workload._replace(form=form), GPU)
    if schedule is None or _is_too_long(schedule):
        return None
    return Joined([naive(Workload(join), GPU) for join in joins], schedule)


def _verify_loops(schedule: GpuSchedule) -> GpuSchedule:
    require(not _is_too_long(schedule), "some drivers would end so long a loop early")
    return schedule


@lru_cache(maxsize=1 << 12)
def _refusal(form: Form) -> str | None:
    if any(part.dtype == "float64" for part in walk(form.body)):
        return "it has no float64"
    if any(type.bytes > MAX_TENSOR_BYTES for type in (form.result, *form.operands)):
        return "it holds no tensor of 2 GiB or more"
    if not has_room(joined(form)[-1]):
        return f"a kernel there has at most {MAX_BINDINGS} bindings of 128 MiB"
    is_long = form.result.size and _terms(form) > SURE_TO_FIT
    if is_long and not any(_fitting(each, Workload(form)) for each in IMPLEMENTATIONS.values()):
        return "some drivers would end so long a loop early"
    return None


def _require_wgpu() -> None:
    if importlib.util.find_spec("wgpu") is None:
        raise AxiscopeError("Vulkan needs the package wgpu. Install it with `pip install 'wgpu==0.33.*'`.")


class VulkanBackend(Backend):
    keys = ("vulkan", "gpu")
    has_own_memory = True

    def __init__(self) -> None:
        self.implementations = {
            name: partial(_fitting, function)
            for name, function in IMPLEMENTATIONS.items()
            if "tensor_cores" not in name
        }

    def limits(self) -> Mapping[str, int]:
        return {
            "max_threads_per_block": GPU.max_threads,
            "max_shared_memory_per_block": GPU.max_shared_bytes,
            "max_blocks": GPU.max_blocks,
            "max_vector_bytes": GPU.vector_bytes,
            "max_buffers": MAX_BINDINGS,
            "max_tensor_bytes": MAX_TENSOR_BYTES,
            "max_loop_turns": MAX_TURNS,
        }

    def refusal(self, op: str, form: Form) -> str | None:
        return _refusal(form)

    def kernels(self, schedule: Joined) -> Sequence[Kernel]:
        return [emit_shader(*pair) for part in (*schedule.joins, schedule.main) for pair in lowered(part)]

    def overwriting(self, kernel: Kernel, operand: int) -> Kernel | None:
        """A result is read only where it is one binding of whole words."""
        assert isinstance(kernel, Shader)
        is_plain = kernel.storages[0].per_word == len(kernel.storages[0].windows) == 1
        return emit_shader(kernel.schedule, over(kernel.nest, operand)) if is_plain else None

    def replay(self, workload: Workload, trace: Trace) -> Joined | None:
        return _fitting(lambda work, gpu: _verify_loops(replay_on_gpu(work.form, gpu, trace)), workload)

    def design_space(self, workload: Workload) -> DesignSpace:
        space = gpu_space(workload._replace(form=joined(workload.form)[-1]), GPU)
        return space._replace(postprocessors=[*space.postprocessors, Postprocessor("VerifyLoopTurns", _verify_loops)])

    def listing(self, kernel: Kernel) -> dict[str, str]:
        assert isinstance(kernel, Shader)
        return {"loops": nest_text(kernel.nest), "schedule": str(kernel.schedule), "asm": kernel.source}

    def attached(self) -> list[dict[str, Any]]:
        _require_wgpu()
        from axiscope.backends.vulkan.device import attached

        return attached()

    def open(self, number: int, threads: int) -> Device:
        _require_wgpu()
        from axiscope.backends.vulkan.device import VulkanDevice

        return VulkanDevice(number)
