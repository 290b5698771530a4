"""The `llvm` target: our own kernels on this machine's CPU."""

import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any

from axiscope.codegen.cpu import emit_module
from axiscope.ir.arithmetic import within
from axiscope.ir.conditions import TRUE
from axiscope.ir.digests import form_digest
from axiscope.ir.expression import loads_in
from axiscope.kernels.in_place import over
from axiscope.kernels.loop_ir import LoopNest
from axiscope.kernels.loop_printer import nest_text
from axiscope.kernels.lowering import lower
from axiscope.kernels.online.by_lanes import ByLanes
from axiscope.kernels.online.by_rows import ByRows
from axiscope.kernels.online.cpu_schedule import OnlineSchedule
from axiscope.kernels.packing import extract_packs
from axiscope.kernels.replaying import replay_on_cpu
from axiscope.kernels.schedule import Schedule
from axiscope.kernels.spaces import cpu_space
from axiscope.kernels.strategy import (
    Cpu,
    default_schedule,
    online_attention,
    register_tiled,
    row_by_row,
    sorted_scatter,
)
from axiscope.system.machine import HOST_MEMORY, available_cores, processor_name
from axiscope.targets.backend import Backend, Device, Kernel, Workload
from axiscope.targets.space import DesignSpace, Trace


@dataclass(frozen=True, eq=False)
class LlvmKernel(Kernel):
    """Its source only names it. It is lowered on demand, so a build from the kernel cache lowers nothing."""

    schedule: Schedule
    cpu: Cpu
    overwritten: int | None = None

    @cached_property
    def nest(self) -> LoopNest:
        if isinstance(self.schedule, OnlineSchedule):
            return (ByRows if self.schedule.lanes else ByLanes).lower(self.schedule)
        return over(lower(self.schedule, self.cpu), self.overwritten)

    @property
    def is_laid_out(self) -> bool:
        """Whether it is a register tile of plain accesses, whose schedule has placed every instruction that matters."""
        total, operands = self.schedule.accumulated, self.form.operands
        if total is None or isinstance(self.schedule, OnlineSchedule):
            return False
        return len(total.loops) == 1 and all(
            within(load.indices, operands[load.operand].shape) is TRUE for load in loads_in(total)
        )

    @cached_property
    def module(self) -> str:
        return emit_module(self.nest)


def kernels_of(schedule: Schedule, cpu: Cpu) -> tuple[LlvmKernel, ...]:
    """The schedule's sorting and packing kernels, and then its own, whose last operands are their results."""
    packs, main = extract_packs(schedule.verified())
    schedules = (*(default_schedule(pack, cpu) for pack in (*schedule.tables, *packs)), main)
    return tuple(LlvmKernel(each.form, f"{form_digest(each.form)} {cpu}\n{each}", each, cpu) for each in schedules)


def _cpu() -> Cpu:
    from axiscope.codegen.host import host_cpu

    return host_cpu()


def host_description() -> dict[str, Any]:
    name = processor_name()
    return {"name": name, "architecture": platform.machine(), "cores": available_cores(), "memory_bytes": HOST_MEMORY}


class LlvmBackend(Backend):
    keys = ("llvm", "cpu")
    fuses_reductions = True
    implementations: Mapping[str, Callable[[Workload], Schedule | None]] = MappingProxyType(
        {
            "online": lambda workload: online_attention(workload.form, _cpu()),
            "sorted_scatter": lambda workload: sorted_scatter(workload.form, _cpu()),
            "tiled": lambda workload: register_tiled(workload, _cpu()),
            "rows": lambda workload: row_by_row(workload.form, _cpu()),
            "naive": lambda workload: Schedule.naive(workload.form),
        }
    )

    def limits(self) -> Mapping[str, int]:
        return _cpu()._asdict()

    def kernels(self, schedule: Schedule) -> tuple[LlvmKernel, ...]:
        return kernels_of(schedule, _cpu())

    def overwriting(self, kernel: Kernel, operand: int) -> Kernel | None:
        """The tasks of an online kernel may overlap."""
        assert isinstance(kernel, LlvmKernel)
        if isinstance(kernel.schedule, OnlineSchedule):
            return None
        return replace(kernel, source=f"{kernel.source}\nover {operand}", overwritten=operand)

    def replay(self, workload: Workload, trace: Trace) -> Schedule:
        return replay_on_cpu(workload, trace)

    def design_space(self, workload: Workload) -> DesignSpace | None:
        return cpu_space(workload, _cpu())

    def listing(self, kernel: Kernel) -> dict[str, str]:
        from axiscope.codegen.host import listing

        assert isinstance(kernel, LlvmKernel)
        optimized, assembly = listing(kernel.module, kernel.is_laid_out)
        return {"loops": nest_text(kernel.nest), "schedule": str(kernel.schedule), "llvm": optimized, "asm": assembly}

    def attached(self) -> list[dict[str, Any]]:
        return [host_description()]

    def open(self, number: int, threads: int) -> Device:
        from axiscope.backends.llvm.device import HostDevice

        return HostDevice(threads)
