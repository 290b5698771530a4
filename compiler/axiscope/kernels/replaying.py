"""Replays a trace that a user wrote, or that was read from a tuning record."""

import inspect
from typing import Any, TypeVar

from axiscope.errors import AxiscopeError
from axiscope.ir.form import Form
from axiscope.kernels.gpu_schedule import Gpu, GpuSchedule
from axiscope.kernels.online.cpu_schedule import OnlineSchedule
from axiscope.kernels.online.gpu_schedule import GpuOnlineSchedule
from axiscope.kernels.schedule import Schedule, require
from axiscope.targets.backend import Workload
from axiscope.targets.space import Trace, trace_text

AnySchedule = TypeVar("AnySchedule", bound=Schedule)


def replayed(start: AnySchedule, trace: Trace) -> AnySchedule:
    """As `Schedule.replay`, for a trace that may hold anything. A refusal names the step."""
    schedules = [start]
    for number, (name, *arguments) in enumerate(trace, 1):
        try:
            require(name in start.STEPS, f"there is no step `{name}` here. There are {', '.join(start.STEPS)}")
            _check_arguments(getattr(start, str(name)), arguments)
            schedules.append(schedules[-1].replay(((name, *arguments),)))
        except AxiscopeError as error:
            raise _refusal(trace, number, error.message) from None
    if (misfit := _misfit(schedules[-1])) is None:
        return schedules[-1]
    # Steps that do not fit together are laid to the one from which on they no longer did.
    number = next((at for at in range(len(trace), 0, -1) if _misfit(schedules[at - 1]) != misfit), 0)
    raise _refusal(trace, number, misfit) if number else AxiscopeError(misfit)


def _misfit(schedule: Schedule) -> str | None:
    try:
        schedule.verified()
    except AxiscopeError as error:
        return error.message
    return None


def _refusal(trace: Trace, number: int, cause: str) -> AxiscopeError:
    return AxiscopeError(f"Step {number}, `{trace_text(trace[number - 1 : number])[:80]}`: {cause}")


def _check_arguments(step: Any, arguments: list[str | int]) -> None:
    parameters = list(inspect.signature(step).parameters.values())
    usage = " ".join(each.name.upper() + "…" * (each.kind is each.VAR_POSITIONAL) for each in parameters)
    if parameters and parameters[-1].kind is parameters[-1].VAR_POSITIONAL:
        parameters[-1:] = parameters[-1:] * (len(arguments) - len(parameters) + 1)
    fits = [each.annotation for each in parameters] == list(map(type, arguments))
    require(fits, f"`{step.__name__}` takes {usage or 'no arguments'}")


def replay_on_cpu(workload: Workload, trace: Trace) -> Schedule:
    is_online = trace and trace[0][0] in OnlineSchedule.STEPS
    return replayed(OnlineSchedule(workload.form, ()) if is_online else Schedule.naive(workload.form), trace)


def replay_on_gpu(form: Form, gpu: Gpu, trace: Trace) -> GpuSchedule:
    is_online = any(step[0] == "online" for step in trace)
    return replayed(GpuOnlineSchedule(form, (), gpu=gpu) if is_online else GpuSchedule.of(form, gpu), trace)
