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
    is_online = trace and trace[0][0] in OnlineSchedule.STEPS
    return replayed(OnlineSchedule(workload.form, ()) if is_online else Schedule.naive(workload.form), trace)


def replay_on_gpu(form: Form, gpu: Gpu, trace: Trace) -> GpuSchedule:
    is_online = any(step[0] == "online" for step in trace)
    return replayed(GpuOnlineSchedule(form, (), gpu=gpu) if is_online else GpuSchedule.of(form, gpu), trace)
