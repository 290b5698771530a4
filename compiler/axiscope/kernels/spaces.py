"""The design spaces of CPU kernels, and the replay of a trace that a user wrote."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from axiscope.errors import AxiscopeError
from axiscope.kernels.attention import OnlineSchedule, recognise
from axiscope.kernels.schedule import Schedule, require
from axiscope.kernels.strategy import Cpu, Tiling, products, row_by_row, tiled
from axiscope.targets.backend import Workload
from axiscope.targets.space import DesignSpace, Postprocessor, Trace, trace_text

AnySchedule = TypeVar("AnySchedule", bound=Schedule)
_TILES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64)


def replayed(start: AnySchedule, trace: Trace) -> AnySchedule:
    """As `replay`, for a trace that may hold anything. A refusal names the step."""
    schedule = start
    for number, (name, *arguments) in enumerate(trace, 1):
        try:
            require(name in start.STEPS, f"there is no step `{name}` here. There are {', '.join(start.STEPS)}")
            _check_arguments(getattr(schedule, str(name)), arguments)
            schedule = schedule.replay(((name, *arguments),))
        except AxiscopeError as error:
            step = trace_text(trace[number - 1 : number])[:80]
            raise AxiscopeError(f"Step {number}, `{step}`: {error.message}") from None
    return schedule.verified()


def _check_arguments(step: Any, arguments: list[str | int]) -> None:
    parameters = list(inspect.signature(step).parameters.values())
    usage = " ".join(each.name.upper() + "…" * (each.kind is each.VAR_POSITIONAL) for each in parameters)
    if parameters and parameters[-1].kind is parameters[-1].VAR_POSITIONAL:
        parameters[-1:] = parameters[-1:] * (len(arguments) - len(parameters) + 1)
    fits = [each.annotation for each in parameters] == list(map(type, arguments))
    require(fits, f"`{step.__name__}` takes {usage or 'no arguments'}")


def replay_on_cpu(workload: Workload, trace: Trace) -> Schedule:
    is_online = trace and trace[0][0] == "online"
    return replayed(OnlineSchedule(workload.form, ()) if is_online else Schedule.naive(workload.form), trace)


def cpu_space(workload: Workload, cpu: Cpu) -> DesignSpace | None:
    form, checks = workload.form, [Postprocessor("VerifyRegisters", lambda schedule: _verify_registers(schedule, cpu))]
    if attention := recognise(form):
        lanes = cpu.lanes(attention.total.dtype)
        sizes: dict[str, Sequence[int]] = {
            "queries": (lanes, 2 * lanes, 3 * lanes, 4 * lanes),
            "keys": (32, 64, 128, 256, 512),
            "tile": range(2, 15),
        }
        return DesignSpace(sizes, lambda decisions: OnlineSchedule(form, ()).online(**decisions), checks)
    if found := list(products(workload)):
        # Only tiles that can keep the multipliers busy, in order of their shape.
        shapes = [(rows, vectors) for vectors in (1, 2, 3, 4, 6, 8) for rows in range(14, 0, -1)]
        shapes = [shape for shape in shapes if 8 <= shape[0] * shape[1] <= cpu.vector_registers]
        knobs: dict[str, Sequence[Any]] = {
            "product": found[:2],
            "shape": shapes,
            "row_tiles": _TILES,
            "column_tiles": _TILES,
        }

        def tile(decisions: Mapping[str, Any]) -> Schedule:
            product, shape, *others = decisions.values()
            return tiled(form, cpu, product, Tiling(*shape, *others))

        either = (False, True)
        knobs |= {"rows_outside": either, "packs": either, "unrolled": (1, 2, 4), "prefetches": either}
        return DesignSpace(knobs, tile, checks)
    if row_by_row(form, cpu):
        sizes = {"vectors": (1, 2, 4), "vectors_per_task": (16, 64, 256, 1024)}
        return DesignSpace(sizes, lambda decisions: row_by_row(form, cpu, **decisions), checks)
    return None


def _verify_registers(schedule: Schedule, cpu: Cpu) -> Schedule:
    """A tile needs a register for each of its vectors, for a line of them to multiply by, and for one more."""
    if isinstance(schedule, OnlineSchedule):
        counts = [schedule.sizes[2], schedule.sizes[0] // cpu.lanes(schedule.form.reductions[-1].dtype)]
    else:
        counts = [loop.iterations for loop in schedule.verified().tile if loop.kind == "unrolled"]
    rows, vectors = (1, 1, *counts)[-2:]
    needed = rows * vectors + min(rows, vectors) + 1
    require(needed <= cpu.vector_registers, f"the tile needs more than the {cpu.vector_registers} vector registers")
    return schedule
